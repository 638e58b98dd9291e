"""The one place where users' files and bodies become values, or errors that say how to mend them."""
