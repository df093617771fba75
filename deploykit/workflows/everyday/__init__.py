"""Running an app between deploys: its commands, its log, its .env, and freezing deploys."""
