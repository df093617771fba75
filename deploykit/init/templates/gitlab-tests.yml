# The tests that a deploy waits for. Add any service that they need, such as MySQL.
run-tests:
  stage: test
  image: debian:13  # PHP 8.4; any image with your PHP, Composer and Node will do
  inherit:
    default: false  # another job's before_script or services are not for this image
  variables:
    APP_FOLDER: "."
  script:
    - apt-get update && apt-get install -y composer git npm php-curl php-mbstring php-sqlite3 php-xml unzip
    - cd "./$APP_FOLDER"
    - composer install --no-interaction --no-progress
    - cp .env.example .env && php artisan key:generate
    - if [ -f package.json ]; then npm install && npm run build --if-present; fi
    - php artisan test
