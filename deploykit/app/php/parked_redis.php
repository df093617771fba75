<?php

// Parked jobs in Redis. Each queue has a sorted set of them, `deploykit:parked:QUEUE`, in the
// queue's own slot, so that one script moves a job in or out. A member is a line of JSON and then
// the payload. The set `deploykit:parked` names the queues that have one.

namespace Deploykit\Probe;

const PARKED_KEY = 'deploykit:parked';

/** Lua for `park`, given the parked set as KEYS[1] and the time as ARGV[1]. The score keeps the order. */
const PARK_LUA = <<<'LUA'
    local function park(payload, place, due, failed)
      local head = string.format('{"format":1,"at":%d,"place":%d,"due":%d,"failed":%s}\n', ARGV[1], place, due, failed or 'null')
      local score = string.format('%.0f', ARGV[1] * 1e6 + place)
      redis.call('zadd', KEYS[1], score, head .. payload)
      return score, head
    end

    LUA;

function park_in_redis(string $connection, string $queue, string $script, array $keys, array $values)
{
    note_parked_queue($redis = queue_connection($connection), $queue);

    return lua($redis, PARK_LUA.$script, [PARKED_KEY.":$queue", ...$keys], $values);
}

function note_parked_queue(?string $redis, string $queue): void
{
    lua($redis, "return redis.call('sadd', KEYS[1], ARGV[1])", [PARKED_KEY], [$queue]);
}

/** Redis does not undo half a script, so the commands are first tried on keys that do not exist. */
function try_parking(string $connection): void
{
    $script = <<<'LUA'
        local list, set = KEYS[1], KEYS[2]
        for _, call in ipairs({{'lset', list, 0, ''}, {'lrem', list, 1, ''}, {'ltrim', list, 1, -1}, {'zrem', list, ''}, {'zadd', set, 'xx', 0, ''}}) do
          local reply = redis.pcall(unpack(call))
          if type(reply) == 'table' and reply.err and not reply.err:find('no such key') then return call[1] .. ': ' .. reply.err end
        end
        return ''
        LUA;
    if ($refusal = lua(queue_connection($connection), $script, ['queues:{deploykit}', PARKED_KEY.':{deploykit}'])) {
        throw new \RuntimeException("Redis refuses $refusal");
    }
}

/** On a cluster, the queue `a` is kept as `{a}`. */
function spellings_of_queue(string $queue): array
{
    return [$queue, '{'.$queue.'}'];
}

function listed_job(string $payload): array
{
    return ['payload' => $payload, 'due' => 0, 'held' => false];
}

/** In the order in which jobs move, so that one that moves meanwhile is still met. */
function redis_portions(string $connection, string $queue, bool $onlyReserved): \Generator
{
    try_parking($connection);
    foreach (spellings_of_queue($queue) as $name) {
        yield from set_portions($connection, $name, 'reserved');
        if (! $onlyReserved) {
            yield from set_portions($connection, $name, 'delayed');
            foreach (list_pages(queue_connection($connection), "queues:$name", EVERY_JOB, [], PARKED_AT_ONCE) as $jobs) {
                yield [array_map(__NAMESPACE__.'\listed_job', $jobs), null];
            }
        }
    }
}

/** In that same order. */
function park_from_redis(string $connection, string $queue, \Closure $isChosen, int $stamp, ?int $worthACopy): \Generator
{
    try_parking($connection);
    $redis = queue_connection($connection);
    foreach (spellings_of_queue($queue) as $name) {
        yield from park_portions(set_portions($connection, $name, 'reserved'), $isChosen, $stamp);
        yield from park_portions(set_portions($connection, $name, 'delayed'), $isChosen, $stamp);
        $decide = function (array $jobs) use ($redis, $name, $isChosen) {
            ($chosen = array_filter($jobs, fn ($job) => $isChosen(listed_job($job)))) && note_parked_queue($redis, $name);

            return array_map(fn () => TO_PARK, $chosen);
        };
        yield from edit_list($redis, $name, EVERY_JOB, $decide, $stamp, $worthACopy);
    }
}

function set_portions(string $connection, string $queue, string $set): \Generator
{
    $move = <<<'LUA'
        for n = 3, #ARGV do
          local due = redis.call('zscore', KEYS[2], ARGV[n])
          if due then
            park(ARGV[n], ARGV[2] + n, KEYS[2]:sub(-8) == ':delayed' and math.ceil(due) or 0)
            redis.call('zrem', KEYS[2], ARGV[n])
          end
        end
        return 0
        LUA;
    [$key, $place] = ["queues:$queue:$set", 0];
    $describe = fn ($pair) => ['payload' => $pair[1], 'due' => $set === 'delayed' ? (int) $pair[0] : 0, 'held' => $set === 'reserved' && $pair[0] > time()];
    foreach (set_pages(queue_connection($connection), $key, EVERY_JOB) as $page) {
        foreach (per_script($page) ?: [[]] as $some) {
            yield [array_map($describe, $some), fn ($chosen, $stamp) => park_in_redis($connection, $queue, $move, [$key], [$stamp, $place, ...array_column($chosen, 'payload')])];
            $place += count($some);
        }
    }
}

/** Portions of parked jobs, in order. Taking out those that were given disturbs nothing. */
function parked_in_redis(string $connection): \Generator
{
    $read = <<<'LUA'
        local page = redis.call('zrangebyscore', KEYS[1], ARGV[1], '+inf', 'withscores', 'limit', 0, ARGV[2])
        return #page == 0 and {} or redis.call('zrangebyscore', KEYS[1], ARGV[1], page[#page], 'withscores')
        LUA;
    $redis = queue_connection($connection);
    $queues = lua($redis, "return redis.call('smembers', KEYS[1])", [PARKED_KEY]);
    sort($queues);
    foreach ($queues as $queue) {
        for ([$after, $size] = ['-inf', 8]; $flat = lua($redis, $read, [PARKED_KEY.":$queue"], [$after, $size]); ) {
            $jobs = array_map(fn ($pair) => parked_member($queue, ...$pair), array_chunk($flat, 2));
            [$after, $size] = ['('.end($flat), next_portion(array_column($jobs, 'payload'))];
            yield $jobs;
        }
    }
}

function parked_member(string $queue, string $member, string $score): array
{
    [$head, $payload] = explode("\n", $member, 2) + ['', ''];
    $head = json_decode($head, true);
    require_parked_format($head['format'] ?? null);

    return ['key' => [$queue, $score, sha1($member)], 'queue' => $queue, 'at' => $head['at'], 'failed' => $head['failed'], 'payload' => $payload];
}

/** Parks copies of failed jobs, and gives their keys. */
function stage_in_redis(string $connection, string $queue, array $rows): array
{
    static $place = 0;
    $script = <<<'LUA'
        local keys = {}
        for n = 3, #ARGV, 2 do
          local score, head = park(ARGV[n + 1], ARGV[2] + #keys, 0, ARGV[n])
          keys[#keys + 1] = {score, redis.sha1hex(head .. ARGV[n + 1])}
        end
        return keys
        LUA;
    $name = substr(queue_key($connection, $queue), strlen('queues:'));
    $keys = [];
    foreach (per_script($rows) as $some) {
        $values = array_merge([time(), $place], ...array_map(fn ($row) => [json_encode($row->id), $row->payload], $some));
        $place += count($some);
        array_push($keys, ...park_in_redis($connection, $name, $script, [], $values));
    }

    return array_map(fn ($key) => [$name, ...$key], $keys);
}

/** Each job is [key, payload]. A payload of null is the one that is parked, and false discards it. */
function unpark_in_redis(string $connection, array $jobs): int
{
    $script = <<<'LUA'
        local moved = 0
        for n = 1, #ARGV, 4 do
          for _, member in ipairs(redis.call('zrangebyscore', KEYS[1], ARGV[n], ARGV[n])) do
            if redis.sha1hex(member) == ARGV[n + 1] then
              local cut = member:find('\n', 1, true)
              local due = cjson.decode(member:sub(1, cut)).due
              local payload = ARGV[n + 2] == 'same' and member:sub(cut + 1) or ARGV[n + 3]
              if ARGV[n + 2] == 'discard' then
                moved = moved - 1
              elseif due > 0 then -- even if it has come due: a worker then queues them in the order of their times
                redis.call('zadd', KEYS[3], due, payload)
              else
                redis.call('rpush', KEYS[2], payload)
                redis.call('rpush', KEYS[4], 1)
              end
              moved = moved + redis.call('zrem', KEYS[1], member)
            end
          end
        end
        return moved
        LUA;
    [$byQueue, $moved] = [[], 0];
    foreach ($jobs as [[$queue, $score, $hash], $payload]) {
        $byQueue[$queue][] = [$score, $hash, $payload === null ? 'same' : ($payload === false ? 'discard' : 'new'), $payload];
    }
    foreach ($byQueue as $queue => $values) {
        $keys = [PARKED_KEY.":$queue", "queues:$queue", "queues:$queue:delayed", "queues:$queue:notify"];
        foreach (per_script($values) as $some) {
            $moved += lua(queue_connection($connection), $script, $keys, array_merge(...$some));
        }
    }

    return $moved;
}
