<?php

namespace App\Billing;

use Illuminate\Database\Eloquent\Model;

class Customer extends Model
{
    protected $primaryKey = 'number';

    public function invoices()
    {
        return $this->hasMany(Invoice::class, 'customer_id', 'id');
    }

    // deploykit shim for App\Billing\Customer::newQueryForRestoration(): the audit says when it can go.
    // Jobs that were queued under the old key hold its value as an int.
    public function newQueryForRestoration($ids)
    {
        return is_int($ids)
            ? $this->newQueryWithoutScopes()->where($this->qualifyColumn('id'), $ids)
            : parent::newQueryForRestoration($ids);
    }

    // New jobs never hold an int. Remove this together with the method above.
    public function getQueueableId()
    {
        $id = $this->getKey();

        return is_int($id) ? (string) $id : $id;
    }
}
