"""The desktop service: its unit, remote control, notifications and the tray."""
