"""Network file formats. `read_network` reads BIF, NET, XMLBIF and result.json."""
