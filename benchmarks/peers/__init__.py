"""The programs that adaptd is measured against."""
