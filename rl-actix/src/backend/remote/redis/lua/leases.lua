-- The steps that change a concurrency limiter's bucket, as model/leases.rs has them. A charge's terms
-- are its note: the owner, sequence, released, held, most, life and new life.

local function build_lease_steps()
  local min, max = math.min, math.max
  -- The owner, sequence, released, count, until. Leases lie where a window's older slots would.
  local LEASE, MAX_LEASES, MAX_USED = '<I6I6I6I5I7', 2000, 2 ^ 40 - 1

  local function leases_of(bucket)
    if not bucket.leases then
      local leases, position = {}, 1
      while position <= #bucket.older do
        local owner, sequence, released, count, expires, after = unpack(LEASE, bucket.older, position)
        if expires > now then
          leases[#leases + 1] =
            { owner = owner, sequence = sequence, released = released, count = count, expires = expires }
        end
        position = after
      end
      bucket.leases = leases
    end
    return bucket.leases
  end

  local function repack(bucket)
    local packed = {}
    bucket.expires = 0
    for index, lease in ipairs(bucket.leases) do
      packed[index] = pack(LEASE, lease.owner, lease.sequence, lease.released, lease.count, lease.expires)
      bucket.expires = max(bucket.expires, lease.expires)
    end
    bucket.older = table.concat(packed)
  end

  local function count_of(bucket)
    local count = 0
    for _, lease in ipairs(bucket.leases) do count = count + lease.count end
    return min(count, MAX_USED)
  end

  local function find(bucket, note, may_add)
    local leases = leases_of(bucket)
    for _, lease in ipairs(leases) do
      if lease.owner == note[1] then return lease end
    end
    if may_add and #leases < MAX_LEASES then
      leases[#leases + 1] =
        { owner = note[1], sequence = note[2], released = note[3], count = note[4], expires = now + note[6] }
      return leases[#leases]
    end
  end

  -- Takes in the note. Says whether the charge is short of room, and whether there is a lease to write.
  local function look(bucket, charge)
    local note = charge.terms
    local lease = find(bucket, note, note[4] > 0)
    if lease and note[2] > lease.sequence then
      lease.count = max(min(lease.count - (note[3] - lease.released) % 2 ^ 48, note[5]), note[4])
      lease.sequence, lease.released, lease.expires = note[2], note[3], max(lease.expires, now + note[6])
    end
    local is_full = not lease and #bucket.leases >= MAX_LEASES
    return is_full or count_of(bucket) + charge.need > charge.limit, lease ~= nil
  end

  local function take(bucket, charge)
    local cost = min(charge.amount, MAX_USED - count_of(bucket))
    local lease = find(bucket, charge.terms, true)
    if lease then lease.count, lease.expires = lease.count + cost, max(lease.expires, now + charge.terms[7]) end
    repack(bucket)
  end

  return { look = look, advance = repack, take = take }
end
