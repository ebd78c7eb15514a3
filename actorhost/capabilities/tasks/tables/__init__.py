"""What is stored. Each module has the DDL, the record, the codecs and all the SQL of its tables."""
