-- Any spends on a group of keys. They change the buckets exactly as model/decide.rs does.

-- Redis makes a script's functions anew in every call, so these are made only when one needs them.
local function build_decide()
  local PEEK, REFUND, FORCE, RESET, CHECK, GIVE_BACK, TAKE_BACK, RESOLVE = 2, 3, 4, 5, 6, 10, 11, 12
  -- For each action, by its number, the step that it takes. One that a kind lacks does nothing.
  local STEP_NAMES =
    { 'take', '', 'refund', 'take', 'reset', '', '', 'strike', 'impose', 'give_back', 'take_back', '' }
  -- How long a call that has been asked about is kept from running.
  local SHUT_OUT_FOR = 3600e6

  local function bucket_of(caller, tag)
    if not caller.by_tag[tag] then
      caller.by_tag[tag] = { tag = tag, expires = 0, at = 0, used = 0, extra = 0, epoch = 0, older = '' }
      caller.buckets[#caller.buckets + 1] = caller.by_tag[tag]
    end
    return caller.by_tag[tag]
  end

  local bucket_steps, calendar_steps, lease_steps

  local function steps_of(algorithm)
    if algorithm == CONCURRENT then
      lease_steps = lease_steps or build_lease_steps()
      return lease_steps
    elseif algorithm <= TOKEN_BUCKET or algorithm == BAN then
      bucket_steps = bucket_steps or build_steps()
      return bucket_steps
    end
    calendar_steps = calendar_steps or build_calendar_steps(bucket_of)
    return calendar_steps
  end

  -- A call's spends are mostly alike, so each distinct charge is read once. Nothing may change one.
  local known_charges = {}

  local function read_charge(bytes)
    local tag, limit, span, amount, need, refill, algorithm, action, shadow, soft, spent_at, spent, spent_epoch, count =
      unpack(CHARGE, bytes)
    if not STEP_NAMES[action] then error(UNKNOWN_ACTION, 0) end
    if algorithm < 1 or algorithm > LAST_ALGORITHM then error(UNKNOWN_ALGORITHM, 0) end
    local terms, steps = {}, steps_of(algorithm)
    for index = 1, count do terms[index] = unpack('<d', bytes, CHARGE_SIZE + 8 * index - 7) end
    local takes_nothing = algorithm == BAN and (action == SPEND or action == FORCE)
      or algorithm == CONCURRENT and action == FORCE
    local is_calendar = steps == calendar_steps
    local corrects = action == REFUND or action == FORCE or action == GIVE_BACK or action == TAKE_BACK
    known_charges[bytes] = {
      tag = tag, limit = limit, span = span, width = math.ceil(span / 60), amount = amount, need = need,
      refill = refill, algorithm = algorithm, action = action, shadow = shadow == 1, terms = terms,
      needs_room = soft == 0 and (action <= PEEK or action == CHECK),
      spent_at = spent_at, spent = spent, spent_epoch = spent_epoch,
      look = steps.look, advance = steps.advance, step = not takes_nothing and steps[STEP_NAMES[action]],
      -- A peek leaves a token bucket's refill alone, but its note on a lease counts.
      only_reads = action == PEEK and algorithm ~= CONCURRENT,
      is_by_hand = action == RESET or action == GIVE_BACK or action == TAKE_BACK,
      is_traced = is_calendar and action == SPEND or corrects and algorithm ~= CONCURRENT,
      -- It is owed for longer than its bucket lasts, and would count anew if it were sent again.
      outlasts_bucket = is_calendar and corrects or algorithm == TOKEN_BUCKET and action == FORCE,
    }
    if is_calendar then steps.read_terms(known_charges[bytes], action == RESOLVE and {} or terms, soft == 1) end
    return known_charges[bytes]
  end

  local function read_runs(encoded, position)
    local runs = {}
    while position <= #encoded do
      local repeats, count, floods, first_charge = unpack(RUN, encoded, position)
      local charges, places = {}, {}
      position = first_charge
      for index = 1, count do
        local after = position + CHARGE_SIZE + 8 * encoded:byte(position + CHARGE_SIZE - 1)
        local bytes = sub(encoded, position, after - 1)
        charges[index] = known_charges[bytes] or read_charge(bytes)
        places[index], position = unpack(PLACE, encoded, after)
      end
      runs[#runs + 1] = { repeats = repeats, floods = floods, charges = charges, places = places }
    end
    return runs
  end

  -- A key's buckets that have not expired: in order, and by tag.
  local function load_caller(value)
    local buckets, by_tag, position = {}, {}, 1
    while value and position <= #value do
      if value:byte(position) ~= VERSION then error('unknown format version', 0) end
      local tag, expires, at, used, extra, epoch, slots_size, first_slot = unpack(HEAD, value, position)
      position = first_slot + slots_size
      if position > #value + 1 then error('cut short', 0) end
      if expires > now then
        local older = sub(value, first_slot, position - 1)
        by_tag[tag] =
          { tag = tag, expires = expires, at = at, used = used, extra = extra, epoch = epoch, older = older }
        buckets[#buckets + 1] = by_tag[tag]
      end
    end
    return { buckets = buckets, by_tag = by_tag, changed = false }
  end

  -- A bucket's `followers` are written right after it.
  local function save_buckets(buckets)
    local pieces, expires = {}, 0
    local function add(bucket)
      if bucket.expires <= now then return end
      local head =
        pack(HEAD, bucket.tag, bucket.expires, bucket.at, bucket.used, bucket.extra, bucket.epoch, #bucket.older)
      pieces[#pieces + 1], expires = head .. bucket.older, math.max(expires, bucket.expires)
    end
    for _, bucket in ipairs(buckets) do
      if not bucket.is_follower then add(bucket) end
      for index = 1, bucket.followers and #bucket.followers or 0 do add(bucket.followers[index]) end
    end
    return table.concat(pieces), expires
  end

  -- Gives a sender's page a newer call, with that call's entries. False if the call is stale.
  local function write_page(caller, sender, number, unheard, needed_until, new_entries)
    local journal = bucket_of(caller, JOURNAL)
    local others, kept, expires = open_page(journal.older, 1, #journal.older + 1, sender, number, unheard)
    if not others then return false end
    expires = math.max(expires, needed_until)
    journal.older = close_page(others, sender, number, expires, kept .. new_entries)
    journal.expires, caller.changed = math.max(journal.expires, expires), true
    return true
  end

  -- Takes a step, and notes for the journal how many tokens it moved.
  local function take_traced(step, caller, bucket, charge)
    local before, lasted, name = bucket.used, bucket.expires, charge.tag - VERSION + charge.action
    local moved_in_closed_period = step(bucket, charge, caller)
    caller.moved = caller.moved or {}
    local moved = caller.moved[name]
    -- A reset in between has voided the earlier ones.
    if not moved or moved.epoch ~= bucket.epoch or moved.at ~= bucket.at then
      moved = { tokens = 0, at = bucket.at, epoch = bucket.epoch }
      caller.moved[name] = moved
    end
    moved.tokens = moved.tokens + (moved_in_closed_period or math.abs(bucket.used - before))
    -- A spend that is in a history can still be undone after its period's end.
    local needed_until = (charge.outlasts_bucket or bucket.history) and math.huge or math.max(lasted, bucket.expires)
    caller.needed_until = math.max(caller.needed_until or 0, math.min(needed_until, now + PAGE_LIFE))
  end

  local function write_journal(caller)
    local packed = {}
    for name, moved in pairs(caller.moved) do
      packed[#packed + 1] = pack(ENTRY, NUMBER, name, moved.tokens, moved.at, moved.epoch)
    end
    if not write_page(caller, SENDER, NUMBER, UNHEARD, caller.needed_until, table.concat(packed)) then
      error(STALE, 0)
    end
  end

  -- For the charges in hand, by their number in the run.
  local in_hand, is_short, must_write = {}, {}, {}

  -- Takes the tokens of all these charges or none. Says which, and whether any bucket has changed.
  local function decide_together(callers, run, first, last)
    local fits, changed = true, false
    for index = first, last do
      local charge = run.charges[index]
      local caller = callers[run.places[index]]
      local bucket = bucket_of(caller, charge.tag)
      charge_number = index
      local lacks_room, has_news = charge.look(bucket, charge, caller)
      in_hand[index], is_short[index] = bucket, charge.needs_room and lacks_room
      must_write[index] = has_news and not charge.only_reads
      fits = fits and (charge.shadow or not is_short[index])
    end
    for index = first, last do
      local charge = run.charges[index]
      local step = (charge.action ~= SPEND or fits and not is_short[index]) and charge.step
      if step or must_write[index] then
        local caller = callers[run.places[index]]
        charge_number = index
        charge.advance(in_hand[index], charge, caller)
        if step and charge.is_traced and (index > run.floods or charge.action ~= SPEND) then
          take_traced(step, caller, in_hand[index], charge)
        elseif step then
          step(in_hand[index], charge, caller)
        end
        caller.changed, changed = true, true
      end
    end
    return fits, changed
  end

  local last_encoded, runs

  -- Decides the spends on the keys from `first` to `last`, and writes nothing. It returns a caller
  -- for each key, and a list that has '1' for each run whose last spend fitted, and '0' for the rest.
  -- A caller has a `value` and when it `expires` if it needs a write, or a `failure` from Redis.
  return function(first, last, encoded, first_run)
    if encoded ~= last_encoded then runs, last_encoded = read_runs(encoded, first_run), encoded end
    local callers, fitted = {}, {}
    for index = first, last do callers[index - first + 1] = load_caller(values[index]) end
    for number, run in ipairs(runs) do
      -- The client reads the answer from the value as it was. The terms name the call in doubt.
      local question = run.charges[1].action == RESOLVE and run.charges[1].terms
      if question then
        write_page(callers[run.places[1]], question[1], question[2], 0, now + SHUT_OUT_FOR, '')
        fitted[number] = '1'
      end
      for _ = 1, question and 0 or run.repeats do
        local fits, changed = decide_together(callers, run, 1, run.floods)
        local rest_changed
        if fits then fits, rest_changed = decide_together(callers, run, run.floods + 1, #run.charges) end
        fitted[number] = fits and '1' or '0'
        -- The rest of the run would meet the same buckets, and change them as little.
        if not (changed or rest_changed) then break end
      end
    end
    for place, caller in ipairs(callers) do
      local index = first + place - 1
      if caller.moved then write_journal(caller) end
      -- A key that has lost its expiry is written again even if nothing was spent.
      local life = values[index] and not caller.changed and redis.pcall('PTTL', keys[index])
      if type(life) == 'table' then
        caller.failure = life
      elseif caller.changed or life == -1 then
        caller.value, caller.expires = save_buckets(caller.buckets)
      end
    end
    return callers, fitted
  end
end
