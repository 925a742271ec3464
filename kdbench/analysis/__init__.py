"""The papers' diagnostics of a finished student against its teacher."""
