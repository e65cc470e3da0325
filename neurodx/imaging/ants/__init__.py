"""SyN and Atropos, run by ANTsPy in an interpreter of its own."""
