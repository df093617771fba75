# Fails a pull request that would break a job which its base branch can queue. It needs no server.
# Set one variable of the repository, or a secret of that name if it holds a token:
#   DEPLOYKIT_SOURCE  where pip finds deploykit: git+URL@TAG. The one on PyPI is someone else's.
name: Check queued jobs

on: pull_request

permissions:
  contents: read

jobs:
  queued-jobs:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    defaults:
      run:
        working-directory: "."
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2  # HEAD is the pull request, merged into HEAD^1
          persist-credentials: false
      - name: Install deploykit
        env:
          DEPLOYKIT_SOURCE: ${{ vars.DEPLOYKIT_SOURCE || secrets.DEPLOYKIT_SOURCE }}
        run: pipx install "${DEPLOYKIT_SOURCE:?is not set}"
      - uses: shivammathur/setup-php@v2
        with:
          php-version: "8.4"  # that of your servers
      - run: composer install --no-interaction --no-progress --no-scripts
      - name: Check
        run: exec deploykit audit --since HEAD^1
