"""Works out whether a group is in force on every host that needs it."""
