<?php

use Illuminate\Database\Migrations\Migration;
use Illuminate\Support\Facades\Schema;

// Waiting jobs hold values of customers.number, which the next migration drops.
return new class extends Migration
{
    public function up(): void
    {
        Schema::create('customers_former_number', function ($table) {
            $table->id('pair');
            $table->string('number')->index('customers_former_number_ix');
            $table->string('present_key');
        });

        $database = Schema::getConnection();
        $database->table('customers_former_number')->insertUsing(
            ['number', 'present_key'],
            $database->table('customers')->select('number', 'code')->whereNotNull('number')
        );
    }

    public function down(): void
    {
        Schema::drop('customers_former_number');
    }
};
