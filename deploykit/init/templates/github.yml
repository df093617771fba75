# Deploys with deploykit once the tests pass. It needs three secrets. Put the last two in the
# environment, and limit that to the deployed branch, so that no pull request gets them.
#   DEPLOYKIT_SOURCE       where pip finds deploykit: git+URL@TAG. The one on PyPI is someone else's.
#   DEPLOYKIT_SSH_KEY      a private key, with no passphrase, that may log in to the hosts
#   DEPLOYKIT_KNOWN_HOSTS  the hosts' lines from your known_hosts: `ssh-keygen -F HOST` prints them,
#                          or off port 22 `ssh-keygen -F '[HOST]:PORT'`
name: Deploy to production

on:
  push:
    branches: ["main"]
  workflow_dispatch:

permissions:
  contents: read

# One deploy at a time, and a running one is never cancelled.
concurrency:
  group: deploy-production
  cancel-in-progress: false

jobs:
  tests:
    uses: "./.github/workflows/run-tests.yml"
    secrets: inherit

  deploy:
    needs: tests
    runs-on: ubuntu-latest
    environment: "production"
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - name: Install deploykit
        env:
          DEPLOYKIT_SOURCE: ${{ vars.DEPLOYKIT_SOURCE || secrets.DEPLOYKIT_SOURCE }}
        run: pipx install "${DEPLOYKIT_SOURCE:?is not set}"
      - name: Deploy
        env:
          DEPLOYKIT_SSH_KEY: ${{ secrets.DEPLOYKIT_SSH_KEY }}
          DEPLOYKIT_KNOWN_HOSTS: ${{ secrets.DEPLOYKIT_KNOWN_HOSTS }}
        # A cancelled job signals only the step's shell, so deploykit takes its place.
        run: exec deploykit deploy --playbook production --ref "$GITHUB_SHA"
