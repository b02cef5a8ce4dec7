"""Pages that are one offline file. A task describes sections of blocks, and the templates here lay them out."""
