-- The stored format, version 1, which docs/redis.md sets out. A caller's value is a version byte,
-- then for each bucket a head and its older slots.

local VERSION = '\1'
local HEAD = '<I4I7I7I5I6BB' -- id, expires, at, used, extra, epoch, the number of older slots

-- A table for each bucket that this call names, used again for one caller after another.
local tallies = {}
-- The caller in hand: its number, its tallies, and the still packed buckets that this call does
-- not name, with the latest of their expiries.
local caller, held, held_count, others, others_expire = 0, {}, 0, '', 0

local function hold(tally)
  held_count = held_count + 1
  held[held_count], tally.caller = tally, caller
end

-- Takes up the next caller. Expired buckets are left behind.
local function load(value)
  caller, held_count, others, others_expire = caller + 1, 0, '', 0
  if not value then return end
  if sub(value, 1, 1) ~= VERSION then error('unknown format version', 0) end
  local position, size = 2, #value
  while position <= size do
    local id, expires, at, used, extra, epoch, slots, first_slot = unpack(HEAD, value, position)
    local after, tally = first_slot + slots * SLOT_SIZE, tallies[id]
    if after > size + 1 then error('cut short', 0) end
    if expires > now and tally then
      tally.used, tally.at, tally.expires, tally.extra, tally.epoch = used, at, expires, extra, epoch
      tally.older = slots > 0 and sub(value, first_slot, after - 1) or ''
      hold(tally)
    elseif expires > now then
      others, others_expire = others .. sub(value, position, after - 1), math.max(others_expire, expires)
    end
    position = after
  end
end

-- The caller's value, and when all of it has expired.
local function save()
  local value, expires = others == '' and VERSION or VERSION .. others, others_expire
  for index = 1, held_count do
    local tally = held[index]
    if tally.expires > now then
      local older = tally.older
      value = value
        .. pack(HEAD, tally.id, tally.expires, tally.at, tally.used, tally.extra, tally.epoch, #older / SLOT_SIZE)
        .. older
      if tally.expires > expires then expires = tally.expires end
    end
  end
  return value, expires
end
