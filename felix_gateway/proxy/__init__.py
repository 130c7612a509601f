"""The gateway's spend proxy. It has a process of its own, since reading a long conversation would hold up commits."""
