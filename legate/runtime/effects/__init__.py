"""The steps that the journal records: calls of models, tools, callbacks and templates."""
