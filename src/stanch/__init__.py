"""Why does my program's memory keep growing?"""

__version__ = "0.1.0"
