-- The steps that change a calendar's bucket. This is model/calendar.rs and model/decide_calendar.rs step for
-- step, and those files give the reasons.

local function build_calendar_steps(bucket_of)
  local floor, min, max = math.floor, math.min, math.max
  local DAY, MAX_USED = 86400e6, 2 ^ 40 - 1
  local CALENDAR_DAY, LIFETIME = 3, 8

  local histories

  -- Names a charge's terms, which calendars.rs packs. `assumed_anchor` and `assumed_zone` are what its
  -- boundaries were worked out from. `dated_start` and `dated_end` are the period that a correction is for.
  local function read_terms(charge, terms, is_soft)
    charge.anchor, charge.zone = terms[1] or NO_ANCHOR, terms[2] or 0
    charge.assumed_anchor, charge.assumed_zone = terms[3] or NO_ANCHOR, terms[4] or 0
    charge.boundaries = (terms[8] or 0) > 0 and { terms[5], terms[6], terms[7], terms[8] }
    charge.estimate, charge.is_undoing, charge.is_local = terms[9] or 0, terms[10] == 1, terms[11] == 1
    charge.dated_start, charge.dated_end = terms[12], terms[13]
    charge.is_billed = charge.algorithm ~= LIFETIME and (is_soft or charge.anchor > NO_ANCHOR)
  end

  local function first_day(month)
    local since_march = month + 1970 * 12 - 2
    local year = floor(since_march / 12)
    local leap_days = floor(year / 4) - floor(year / 100) + floor(year / 400)
    return year * 365 + leap_days + floor((153 * (since_march % 12) + 2) / 5) - 719468
  end

  -- The start and end of the period that `now` is in. Any boundaries are those around the client's own time.
  local function period_of(charge)
    if charge.algorithm == LIFETIME then return 0, 2 ^ 53 - 1 end
    local times = charge.boundaries
    if times then
      for index = 1, 3 do
        if times[index] <= now and now < times[index + 1] then return times[index], times[index + 1] end
      end
      error(CLOCKS_APART, 0)
    end
    local today = floor(now / DAY)
    if charge.algorithm == CALENDAR_DAY then return today * DAY, (today + 1) * DAY end
    local month = floor(today / 31)
    while first_day(month + 1) <= today do month = month + 1 end
    return first_day(month) * DAY, first_day(month + 1) * DAY
  end

  -- The bucket has not expired, and the charge brings no new subscription.
  local function goes_on(bucket, charge)
    return bucket.expires > now and not (bucket.at < charge.anchor and charge.anchor <= now)
  end

  -- The bucket as it stands now, and the caller's history if it has one. It changes nothing.
  local function open_period(bucket, charge, caller)
    local history
    if charge.is_billed or charge.algorithm ~= LIFETIME and (bucket.expires <= now or bucket.extra % 2 == 1) then
      histories = histories or build_history(bucket_of)
      history = histories.load(bucket, charge, caller)
    end
    if history and bucket.expires > now then histories.copy(history, bucket) end
    if goes_on(bucket, charge) then return bucket, history end
    if history then return histories.next_period(history, charge, period_of), history end
    -- The charge may have been told of a billing day that has not been stored, or is gone.
    if histories then histories.check_boundaries({ anchor = NO_ANCHOR, zone = 0 }, charge) end
    return { expires = 0, at = 0, used = 0, extra = 0, epoch = 0 }
  end

  local function look(bucket, charge, caller)
    if charge.only_reads or not charge.needs_room then return false, false end
    local open = goes_on(bucket, charge) and bucket or open_period(bucket, charge, caller)
    return open.used + charge.need > charge.limit, false
  end

  local function advance(bucket, charge, caller)
    local open, history = open_period(bucket, charge, caller)
    bucket.expires, bucket.at, bucket.used, bucket.extra = open.expires, open.at, open.used, open.extra
    bucket.epoch, bucket.older, bucket.history = open.epoch, '', history
  end

  local function is_of_receipt(bucket, charge)
    return charge.spent_at == bucket.at and charge.spent_epoch == bucket.epoch
  end

  local function take(bucket, charge)
    bucket.used = min(bucket.used + charge.amount, MAX_USED)
    if now >= bucket.expires then bucket.at, bucket.expires = period_of(charge) end
  end

  local function refund(bucket, charge)
    if is_of_receipt(bucket, charge) then bucket.used = max(bucket.used - min(charge.amount, charge.spent), 0) end
  end

  local function give_back(bucket, charge)
    bucket.used = max(bucket.used - charge.amount, 0)
  end

  local function take_back(bucket, charge)
    if bucket.expires > now and is_of_receipt(bucket, charge) then
      bucket.used = min(bucket.used + charge.amount, MAX_USED)
    end
  end

  local function reset(bucket)
    bucket.used, bucket.epoch = 0, (bucket.epoch + 1) % 256
  end

  local function settled(bucket)
    return max(bucket.used - floor(bucket.extra / 2), 0)
  end

  -- Makes a whole step of a change to the open period. If the step changes a closed one instead, it
  -- returns how many tokens moved.
  local function step_of(change)
    local adds, is_for_epoch = change == take or change == take_back, change == refund or change == take_back
    return function(bucket, charge, caller)
      local history, before, estimated, moved = bucket.history, settled(bucket), floor(bucket.extra / 2), nil
      if history and charge.spent_at > 0 and charge.spent_at < bucket.at then
        moved = histories.amend(history, charge, adds, is_for_epoch)
      else
        if charge.action == SPEND then
          estimated = estimated + charge.estimate
        elseif is_of_receipt(bucket, charge) then
          estimated = max(estimated - charge.estimate, 0)
        end
        if history or not (charge.is_local and now > charge.spent_at) then change(bucket, charge) end
      end
      bucket.extra = 2 * min(estimated, bucket.used) + (history and 1 or 0)
      if history then
        if not moved then histories.follow(history, charge, bucket, before, settled(bucket)) end
        histories.save(history, bucket, charge, caller)
      end
      return moved
    end
  end

  return {
    read_terms = read_terms, look = look, advance = advance, take = step_of(take), refund = step_of(refund),
    give_back = step_of(give_back), take_back = step_of(take_back), reset = step_of(reset),
  }
end
