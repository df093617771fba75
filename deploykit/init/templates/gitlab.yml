# Deploys with deploykit once the earlier stages pass. It needs three CI/CD variables, of type Variable.
# Protect the last two, so that no merge request gets them.
#   DEPLOYKIT_SOURCE       where pip finds deploykit: git+URL@TAG. The one on PyPI is someone else's.
#   DEPLOYKIT_SSH_KEY      a private key, with no passphrase, that may log in to the hosts
#   DEPLOYKIT_KNOWN_HOSTS  the hosts' lines from your known_hosts: `ssh-keygen -F HOST` prints them,
#                          or off port 22 `ssh-keygen -F '[HOST]:PORT'`
deploy-production:
  stage: deploy
  image: python:3.13
  environment: "production"
  resource_group: "production"  # one deploy at a time
  interruptible: false
  inherit:
    default: false  # another job's before_script or services are not for this image
  rules:
    - if: >-
        $CI_COMMIT_BRANCH == "main" && $CI_PIPELINE_SOURCE != "schedule"
  script:
    - pip install "${DEPLOYKIT_SOURCE:?is not set}"
    - deploykit deploy --playbook production --ref "$CI_COMMIT_SHA" --junit deploykit.xml
  artifacts:
    when: always
    reports:
      junit: deploykit.xml
