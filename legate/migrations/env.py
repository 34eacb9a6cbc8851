from alembic import context

context.configure(context.config.attributes["connection"], version_table="legate_version")
context.run_migrations()
