"""Running the work: Spark, its Java, its workers' files, and progress bars."""
