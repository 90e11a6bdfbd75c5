-- A billed calendar's history. This is model/history.rs step for step, and that file gives the reasons.
-- A history has `periods`, newest first, and the remembered `anchor` and `zone` if it `remembers`. A period
-- has a bucket's numbers, with its end in `expires` and its peak in `extra`.

local NO_ANCHOR, REMEMBERED = -math.huge, 'REMEMBERED'
-- The number in its job of the charge that decide.lua is at.
local charge_number

local function build_history(bucket_of)
  local min, max = math.min, math.max
  local REMEMBERED_FOR, SMALL_OVERLAP, MAX_USED = 366 * 86400e6, 3600e6, 2 ^ 40 - 1

  local function tag_of(charge, number)
    return (charge.tag + number * HISTORY_STEP) % 2 ^ 40
  end

  local function unexpired(caller, charge, number)
    local bucket = caller.by_tag[tag_of(charge, number)]
    return bucket and bucket.expires > now and bucket
  end

  -- Nothing if the caller has no history, and is to have none.
  local function load(bucket, charge, caller)
    local day = unexpired(caller, charge, BILLING_DAY)
    local is_kept = day and (charge.is_billed or bucket.expires <= now or bucket.extra % 2 == 1)
    local knows_period = bucket.expires > now or charge.anchor > NO_ANCHOR
    if not (is_kept or charge.is_billed and (knows_period or not charge.is_by_hand)) then return end
    local history = { periods = {}, remembers = day, anchor = NO_ANCHOR, zone = day and day.extra % 2 ^ 32 or 0 }
    if day and (day.used == 2 or day.used == 3) then
      history.anchor = min(day.at, 2 ^ 53) * (day.used == 2 and 1 or -1)
    end
    for number = 1, BILLING_DAY - 1 do
      local kept = unexpired(caller, charge, number)
      if kept then
        history.periods[#history.periods + 1] =
          { at = kept.at, expires = kept.expires - KEPT_FOR, used = kept.used, extra = kept.extra, epoch = kept.epoch }
      end
    end
    return history
  end

  -- The charge's anchor and zone, or else the remembered ones.
  local function billing_day(history, charge)
    local anchor = charge.anchor > NO_ANCHOR and charge.anchor or history.anchor
    return anchor, charge.zone > 0 and charge.zone or history.zone
  end

  local function copy(history, open)
    local first = history.periods[1]
    local peak = first and first.at == open.at and first.epoch == open.epoch and first.extra or 0
    local periods = { { at = open.at, expires = open.expires, used = open.used, extra = peak, epoch = open.epoch } }
    for _, period in ipairs(history.periods) do
      if period.at < open.at and period.used > 0 and #periods < BILLING_DAY - 1 then periods[#periods + 1] = period end
    end
    if periods[2] then periods[2].expires = min(periods[2].expires, open.at) end
    history.periods = periods
  end

  -- Sends the charge back, unless its boundaries were worked out from the billing day. Returns that day's anchor.
  local function check_boundaries(history, charge)
    local anchor, zone = billing_day(history, charge)
    if anchor ~= charge.assumed_anchor or zone ~= charge.assumed_zone then
      local id = (charge.tag - VERSION) / 256
      error(('%s %d %.0f %.0f %.0f'):format(REMEMBERED, charge_number, id, history.anchor, history.zone), 0)
    end
    return anchor
  end

  -- The period that follows the latest. `period_of` gives its start and end.
  local function next_period(history, charge, period_of)
    local anchor = check_boundaries(history, charge)
    local open, latest = { used = 0, extra = 0, epoch = 0 }, history.periods[1]
    open.at, open.expires = period_of(charge)
    if latest and latest.at < anchor and anchor <= now then
      latest.expires = min(latest.expires, anchor)
    elseif latest and open.at + SMALL_OVERLAP < latest.expires then
      open.at, open.used, open.epoch = latest.at, latest.used, latest.epoch
    elseif latest then
      open.at = max(open.at, min(latest.expires, now))
    end
    copy(history, open)
    return open
  end

  -- Makes a correction in a closed period, and returns how many tokens moved.
  local function amend(history, charge, adds, is_for_epoch)
    local periods, time, place = history.periods, charge.spent_at, 1
    while periods[place] and periods[place].at > time do place = place + 1 end
    local period = periods[place]
    if period and time < period.expires then
      if is_for_epoch and period.epoch ~= charge.spent_epoch then return 0 end
    elseif adds then
      check_boundaries(history, charge)
      local start = max(charge.dated_start, period and period.expires or 0)
      period = { at = start, expires = min(charge.dated_end, periods[place - 1].at), used = 0, extra = 0, epoch = 0 }
      table.insert(periods, place, period)
    else
      return 0
    end
    local moved = min(charge.amount, adds and MAX_USED - period.used or period.used)
    if is_for_epoch and not adds then moved = min(moved, charge.spent) end
    period.used = period.used + (adds and moved or -moved)
    return moved
  end

  -- Takes in a change to the open period, whose settled tokens have gone from `before` to `after`.
  local function follow(history, charge, open, before, after)
    local first = history.periods[1]
    local peak = first.epoch == open.epoch and max(first.extra, before) or 0
    copy(history, open)
    history.periods[1].extra = max(after, peak - (charge.is_undoing and max(before - after, 0) or 0))
  end

  local function save(history, open, charge, caller)
    local kept = {}
    for number = 1, BILLING_DAY do kept[number] = bucket_of(caller, tag_of(charge, number)) end
    for number = 1, BILLING_DAY - 1 do
      local bucket, period = kept[number], history.periods[number]
      bucket.expires, bucket.older = period and period.expires + KEPT_FOR or 0, ''
      if period then
        bucket.at, bucket.used, bucket.extra, bucket.epoch = period.at, period.used, period.extra, period.epoch
      end
    end
    local anchor, zone = history.anchor, history.zone
    if charge.action == SPEND or not history.remembers then anchor, zone = billing_day(history, charge) end
    local day, has_anchor = kept[BILLING_DAY], anchor > NO_ANCHOR
    day.expires = open.expires + ((has_anchor or zone > 0) and REMEMBERED_FOR or KEPT_FOR)
    day.at, day.used = has_anchor and math.abs(anchor) or 0, not has_anchor and 1 or anchor < 0 and 3 or 2
    day.extra, day.epoch, day.older = zone, 0, ''
    -- plain.lua looks for these two right after the calendar's own bucket.
    open.followers, kept[1].is_follower, day.is_follower = { kept[1], day }, true, true
  end

  return {
    load = load, copy = copy, check_boundaries = check_boundaries, next_period = next_period, amend = amend,
    follow = follow, save = save,
  }
end
