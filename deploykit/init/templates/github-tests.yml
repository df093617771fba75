# The tests that a deploy waits for. Add any service that they need, such as MySQL.
name: Run tests

on: workflow_call

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    defaults:
      run:
        working-directory: "."
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: shivammathur/setup-php@v2
        with:
          php-version: "8.4"  # that of your servers
      - run: composer install --no-interaction --no-progress
      - run: cp .env.example .env && php artisan key:generate
      - run: if [ -f package.json ]; then npm install && npm run build --if-present; fi
      - run: php artisan test
