"""Code common to holders and drivers: data, learning and protocols. It opens no sockets."""

VERSION = "0.2.0"
