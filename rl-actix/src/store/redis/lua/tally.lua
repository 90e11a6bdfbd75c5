-- One bucket's state and the algorithms. This is limiter/*.rs step for step, and those files give
-- the reasons. Times are microseconds; every number here is a whole one under 2^53, so it is exact.
--
-- A tally has `used`, `at`, `expires` (Rust's `until`), `extra`, `epoch`, and `older`: a sliding
-- window's earlier slots, still packed, so that a spend unpacks only the ones it needs.

local pack, unpack, sub, floor = struct.pack, struct.unpack, string.sub, math.floor

local SLIDING_WINDOW, TOKEN_BUCKET, CALENDAR_DAY = 1, 2, 3
local SLOT, SLOT_SIZE = '<I7I5', 12 -- the latest spend, the tokens
local DAY = 86400e6
local NEVER, MAX_USED, LONGEST = 2 ^ 53, 2 ^ 40 - 1, 36525 * DAY

local now -- set once for the whole call

local function clear(tally)
  tally.used, tally.at, tally.expires, tally.extra, tally.epoch, tally.older = 0, 0, 0, 0, 0, ''
end

-- Sliding window

local function drop_expired_slots(tally, line)
  local older, position = tally.older, 1
  while tally.extra > 0 do
    local latest, tokens = unpack(SLOT, older, position)
    if latest + line.span > now then break end
    tally.used, tally.extra, position = tally.used - tokens, tally.extra - tokens, position + SLOT_SIZE
  end
  if position > 1 then tally.older = sub(older, position) end
end

local function charge_window(tally, line, cost)
  local at, width = tally.at, line.width
  local time = now > at and now or at
  local newest = tally.used - cost - tally.extra
  if newest > 0 and time - time % width > at then
    tally.older, tally.extra = tally.older .. pack(SLOT, at, newest), tally.extra + newest
  end
  tally.at, tally.expires = time, time + line.span
end

local function refund_window(tally, line, amount)
  local older, slot = tally.older, floor(line.spent_at / line.width)
  if slot == floor(tally.at / line.width) then
    tally.used = tally.used - math.min(amount, tally.used - tally.extra)
    return
  end
  for position = #older - SLOT_SIZE + 1, 1, -SLOT_SIZE do
    local latest, tokens = unpack(SLOT, older, position)
    if slot == floor(latest / line.width) then
      amount = math.min(amount, tokens)
      local left = amount < tokens and pack(SLOT, latest, tokens - amount) or ''
      tally.older = sub(older, 1, position - 1) .. left .. sub(older, position + SLOT_SIZE)
      tally.used, tally.extra = tally.used - amount, tally.extra - amount
      return
    end
  end
end

local function window_regained_at(tally, line, tokens)
  local latest, position, count = tally.at, 1, nil
  if tokens <= tally.extra then
    repeat
      latest, count, position = unpack(SLOT, tally.older, position)
      tokens = tokens - count
    until tokens <= 0
  end
  return latest + line.span
end

-- Token bucket

-- (a * b + c) / d, stopped at LONGEST, and the remainder. A product too large to be exact is
-- worked out by long multiplication in base 2.
local function scale(a, b, c, d)
  local whole, rest = 0, a * b + c
  if rest >= NEVER then
    whole, rest = floor(c / d), c % d
    local step_whole, step_rest = floor(a / d), a % d
    while b > 0 do
      if b % 2 == 1 then whole, rest = whole + step_whole, rest + step_rest end
      whole, rest = whole + floor(rest / d), rest % d
      step_whole, step_rest, b = step_whole * 2 + floor(step_rest * 2 / d), step_rest * 2 % d, floor(b / 2)
    end
  end
  return math.min(whole + floor(rest / d), LONGEST), rest % d
end

local function pay(tally, tokens, part)
  tally.used = math.max(tally.used - tokens, 0)
  tally.extra = tally.used == 0 and 0 or part
end

local function bucket_regained_at(tally, line, tokens)
  return tally.at + scale(tokens - 1, line.span, line.span - tally.extra + line.refill - 1, line.refill)
end

local function charge_bucket(tally, line)
  tally.at = math.max(tally.at, now)
  local life = bucket_regained_at(tally, line, tally.used) - tally.at
  tally.expires = math.max(tally.expires, tally.at + life + -life % 1000)
end

local function refund_bucket(tally, line, amount)
  local returned, part = scale(math.max(tally.at - line.spent_at, 0), line.refill, 0, line.span)
  local owed = line.spent - returned
  if owed <= 0 then
    return
  elseif amount < owed then
    pay(tally, amount, tally.extra)
  elseif tally.extra >= part then
    pay(tally, owed, tally.extra - part)
  else
    pay(tally, owed - 1, tally.extra + line.span - part)
  end
end

-- Calendar

local function first_day(month)
  local since_march = month + 1970 * 12 - 2
  local year = floor(since_march / 12)
  local leap_days = floor(year / 4) - floor(year / 100) + floor(year / 400)
  return year * 365 + leap_days + floor((153 * (since_march % 12) + 2) / 5) - 719468
end

local function period(line)
  local today = floor(now / DAY)
  if line.algorithm == CALENDAR_DAY then return today * DAY, (today + 1) * DAY end
  local month = floor(today / 31)
  while first_day(month + 1) <= today do month = month + 1 end
  return first_day(month) * DAY, first_day(month + 1) * DAY
end

-- The steps that every algorithm shares

local function advance(tally, line)
  if line.algorithm == SLIDING_WINDOW then
    if tally.extra > 0 then drop_expired_slots(tally, line) end
  elseif line.algorithm == TOKEN_BUCKET and now > tally.at then
    pay(tally, scale(now - tally.at, line.refill, tally.extra, line.span))
    tally.at = now
  end
end

local function time_to_regain(tally, line, tokens)
  if line.algorithm > TOKEN_BUCKET then
    return (now < tally.expires and tally.expires or select(2, period(line))) - now
  elseif tokens == 0 then
    return 0
  elseif line.algorithm == SLIDING_WINDOW then
    return window_regained_at(tally, line, tokens) - now
  end
  return math.min(bucket_regained_at(tally, line, tokens), tally.expires) - now
end

-- Returns the tokens taken.
local function charge(tally, line)
  local cost, room = line.amount, MAX_USED - tally.used
  if cost > room then cost = room end
  tally.used = tally.used + cost
  if line.algorithm == SLIDING_WINDOW then
    charge_window(tally, line, cost)
  elseif line.algorithm == TOKEN_BUCKET then
    charge_bucket(tally, line)
  elseif now >= tally.expires then
    tally.at, tally.expires = period(line)
  end
  return cost
end

local function refund(tally, line)
  if line.spent_epoch ~= tally.epoch or tally.used == 0 then return end
  local amount = math.min(line.amount, line.spent)
  if line.algorithm == SLIDING_WINDOW then
    refund_window(tally, line, amount)
  elseif line.algorithm == TOKEN_BUCKET then
    refund_bucket(tally, line, amount)
  elseif line.spent_at == tally.at then
    tally.used = math.max(tally.used - amount, 0)
  end
end

local function reset(tally)
  tally.used, tally.extra, tally.older, tally.epoch = 0, 0, '', (tally.epoch + 1) % 256
end
