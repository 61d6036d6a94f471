"""Reads a Jetson's identity, power, temperature and mode. Nothing here changes the board."""

import re
from dataclasses import dataclass
from pathlib import Path

# The rails that add up to a module's whole draw. Any other rail is already inside these.
TOTAL_RAILS = (("VDD_IN",), ("VIN",), ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"))
JETPACK_FOR_L4T = {
    "35": "5",
    "36.3": "6.0",
    "36.4.0": "6.1",
    "36.4": "6.2",
    "36.5": "6.2",
    "38": "7.0 or 7.1",
    "39.2": "7.2",
}


@dataclass(frozen=True)
class Board:
    root: Path = Path("/")

    def model(self) -> str | None:
        return (_read(self.root / "proc/device-tree/model") or "").rstrip("\0") or None

    def l4t(self) -> str | None:
        match = re.search(r"R(\d+).*?REVISION: ([\d.]+)", _read(self.root / "etc/nv_tegra_release") or "")
        return match and f"{match[1]}.{match[2]}"

    def jetpack(self) -> str | None:
        release = f"{self.l4t()}."
        return next((jetpack for start, jetpack in JETPACK_FOR_L4T.items() if release.startswith(f"{start}.")), None)

    def watts(self) -> float | None:
        rails = self._rails()
        for names in TOTAL_RAILS:
            if all(name in rails for name in names):
                return sum(rails[name] for name in names)
        return None

    def celsius(self) -> float | None:
        """The hottest zone. One that is switched off cannot be read, or reads -256."""
        zones = (_number(path) for path in self.root.glob("sys/devices/virtual/thermal/thermal_zone*/temp"))
        return max((zone / 1000 for zone in zones if zone is not None and zone > -100_000), default=None)

    def power_mode(self) -> str | None:
        """Its name, or its number if it has none."""
        mode = re.search(r"pmode:0*(\d+)", _read(self.root / "var/lib/nvpmodel/status") or "")
        if not mode:
            return None
        modes = _read(self.root / "etc/nvpmodel.conf") or ""
        name = re.search(rf"^< *POWER_MODEL ID={mode[1]} NAME=([^\s>]+)", modes, re.MULTILINE)
        return name[1] if name else mode[1]

    def thermal_throttles(self) -> set[str]:
        """The clocks that heat is holding down now."""
        devices = self.root.glob("sys/devices/virtual/thermal/cooling_device*")
        active = (_read(device / "type") or "" for device in devices if _number(device / "cur_state"))
        return {kind for kind in active if "freq" in kind}

    def overcurrent_events(self) -> int:
        return sum(_number(path) or 0 for path in self.root.glob("sys/class/hwmon/hwmon*/oc*_event_cnt"))

    def _rails(self) -> dict[str, float]:
        rails = {}
        for chip in self.root.glob("sys/bus/i2c/devices/*/hwmon/hwmon*"):
            microwatts = _number(chip / "power1_input")
            if _read(chip / "name") == "ina238" and microwatts is not None:
                rails[_read(chip / "label") or "VIN"] = microwatts / 1e6
                continue
            for label in chip.glob("in*_label"):
                channel = label.name.removeprefix("in").removesuffix("_label")
                millivolts, milliamps = (_number(chip / f"{kind}{channel}_input") for kind in ("in", "curr"))
                if millivolts is not None and milliamps is not None:
                    rails[_read(label) or ""] = millivolts * milliamps / 1e6
        return rails


def _read(path: Path) -> str | None:
    try:
        return path.read_bytes().decode(errors="replace").strip()
    except (OSError, AttributeError):  # a sensor that is asleep answers "try again", which reads as None
        return None


def _number(path: Path) -> int | None:
    text = _read(path) or ""
    return int(text) if re.fullmatch(r"-?\d+", text) else None
