<?php

namespace App\Billing;

use Illuminate\Database\Eloquent\Model;

class Customer extends Model
{
    protected $primaryKey = 'code';

    protected $keyType = 'string';

    public $incrementing = false;

    // deploykit shim for App\Billing\Customer::getQueueableId(): the audit says when it can go.
    // Marks the ids of new jobs. Remove this first, and the method below in a later release.
    public function getQueueableId()
    {
        return 'Key\customers.code:'.$this->getKey();
    }

    // deploykit shim for App\Billing\Customer::newQueryForRestoration(): the audit says when it can go.
    // While the method above is there, an id without the mark is an old one.
    public function newQueryForRestoration($ids)
    {
        $mark = 'Key\customers.code:';
        $isMarked = fn ($id) => is_string($id) && strpos($id, $mark) === 0;
        [$new, $old] = collect(is_array($ids) ? $ids : [$ids])->partition($isMarked);

        if ($new->isEmpty() && ! $isMarked($this->getQueueableId())) {
            return parent::newQueryForRestoration($ids);
        }

        $new = $new->map(fn ($id) => substr($id, strlen($mark)));
        $old = $old->map(fn ($id) => (string) $id);
        $present = parent::newQueryForRestoration(is_array($ids) ? $new->all() : $new->first());
        $copied = $old->isEmpty() ? $old : $this->getConnection()->table('customers_former_number')
            ->useWritePdo()->whereIn('number', $old)->pluck('number', 'present_key');
        $former = $this->newQueryWithoutScopes()
            ->whereIn($this->getQualifiedKeyName(), $copied->keys()->map(fn ($id) => (string) $id));

        if (! is_array($ids)) {
            return $new->isEmpty() ? $former : $present;
        }

        $rows = $this->newCollection();

        foreach ($new->isEmpty() ? [] : $present->useWritePdo()->get() as $row) {
            $rows[$mark.$row->getKey()] = $row;
        }

        foreach ($old->isEmpty() ? [] : $former->useWritePdo()->get() as $row) {
            $rows[$copied[$row->getKey()]] = $row;
        }

        // Answers Laravel's ->useWritePdo()->get()->keyBy->getKey() with the rows by their queued ids.
        return new class($rows)
        {
            public $keyBy;

            private $rows;

            public function __construct($rows)
            {
                [$this->keyBy, $this->rows] = [$this, $rows];
            }

            public function useWritePdo()
            {
                return $this;
            }

            public function get()
            {
                return $this;
            }

            public function getKey()
            {
                return $this->rows;
            }
        };
    }
}
