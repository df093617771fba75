<?php

// Telling whether any table of a database holds this app's jobs.

namespace Deploykit\Probe;

function tables_with_our_jobs(\PDO $pdo, string $list, string $quote): array
{
    $quoted = fn ($part) => $quote.str_replace($quote, $quote.$quote, $part).$quote;
    $found = [];
    foreach ($pdo->query($list)->fetchAll(\PDO::FETCH_NUM) as $parts) {
        $table = implode('.', array_map($quoted, $parts));
        $sql = "select payload from $table where queue not like '".OWN_QUEUES."%' limit 1";
        $first = fn () => $pdo->query($sql)->fetchColumn();
        $class = json_decode((string) unless_error('//', '', $first), true)['data']['commandName'] ?? null;
        if (is_string($class) && class_exists($class)) {
            $found[] = implode('.', $parts);
        }
    }

    return $found;
}
