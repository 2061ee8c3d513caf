"""What a command can do. An action checks its settings when it is made, and works when it is run."""
