"""Running a model over files and videos, and writing what it found."""
