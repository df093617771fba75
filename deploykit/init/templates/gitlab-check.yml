# Fails a merge request that would break a job which its target branch can queue. It needs no server.
# Set one CI/CD variable, which must not be protected:
#   DEPLOYKIT_SOURCE  where pip finds deploykit: git+URL@TAG. The one on PyPI is someone else's.
check-queued-jobs:
  stage: test
  image: debian:13  # PHP 8.4; any image with your PHP, Composer, git and Python 3.11 will do
  inherit:
    default: false  # another job's before_script or services are not for this image
  variables:
    GIT_DEPTH: "0"
    APP_FOLDER: "."
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - apt-get update && apt-get install -y composer git php-curl php-mbstring php-xml pipx unzip
    - PIPX_BIN_DIR=/usr/local/bin pipx install "${DEPLOYKIT_SOURCE:?is not set}"
    - cd "./$APP_FOLDER"
    - composer install --no-interaction --no-progress --no-scripts --ignore-platform-req='ext-*'
    - BASE="${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}"
    - deploykit audit --since "$BASE" --junit "$CI_PROJECT_DIR/deploykit.xml"
  artifacts:
    when: always
    reports:
      junit: deploykit.xml
