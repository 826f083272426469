"""`fastrec copy`: from some files to others, in bounded memory."""
