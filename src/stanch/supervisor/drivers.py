class Drivers:
    def read(self, pid):
        return {}
