<?php

// One connection to a database server. It is held weakly, so that the app can still close it.

namespace Deploykit\Observer;

final class Session
{
    public int $id;
    public ?array $before = null;
    /** @var int[] The depth of each statement whose transaction is still open. */
    public array $open = [];
    private ?\WeakReference $pdo;
    private string $catalog;

    public function __construct(int $id, ?object $pdo, string $catalog)
    {
        $this->id = $id;
        $this->catalog = $catalog;
        $this->pdo = $pdo ? \WeakReference::create($pdo) : null;
    }

    public function pdo(): ?object
    {
        return $this->pdo ? $this->pdo->get() : null;
    }

    /** What the catalog lists now, or null if it cannot be read. */
    public function parts(): ?array
    {
        try {
            $parts = [];
            foreach ($this->pdo()->query($this->catalog)->fetchAll(\PDO::FETCH_NUM) as $row) {
                $part = [...array_map('strval', array_slice($row, 0, 4)), (bool) $row[4], (bool) $row[5]];
                $parts[serialize($part)] = $part;
            }

            return $parts;
        } catch (\Throwable $e) {
            return null;
        }
    }

    /** How the tables that it began with differ now. */
    public function changes(): ?array
    {
        if (! $this->before || ($now = $this->parts()) === null) {
            return null;
        }
        $tables = array_column($this->before, 1, 1);
        $gained = array_filter(array_diff_key($now, $this->before), fn ($part) => isset($tables[$part[1]]));

        return ['lost' => array_values(array_diff_key($this->before, $now)), 'gained' => array_values($gained)];
    }

    /** If not, a statement that threw may have gone on running on the server. */
    public function answers(): bool
    {
        try {
            return $this->pdo()->query('select 1')->fetchAll() !== [];
        } catch (\Throwable $e) {
            return $e->getCode() === '25P02'; // PostgreSQL, in a transaction that has failed
        }
    }
}
