"""The API's routes. Each sets its `operation_id`, which generated clients depend on."""
