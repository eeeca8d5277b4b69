"""Reading and editing ELF, PE and Mach-O."""
