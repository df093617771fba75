"""Running the migrations, and telling what they did to the schema."""
