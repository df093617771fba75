<?php

use Illuminate\Support\Facades\Route;

Route::get('/', fn () => basename(base_path()));
