"""`--gimbal`: the closed loop, and the transfer of control, with simulated PX4 and ArduPilot gimbal managers."""

import math
import select
import time

import numpy as np
import pytest
from fake_autopilots import AUTOPILOT_ADDRESS, NO_OWNER, FakeArduPilot, FakePx4
from gimbal_simulation import CAMERA_ADDRESS, TIME_STEP, GimbalSimulation
from ground_station import STATION_ADDRESS, SYSTEM_ID, bind_socket, get_port, start_camera
from pymavlink.dialects.v20 import common as mavlink
from video_helpers import LOOPBACK

from lotrack import Tracker
from lotrack.result import State

INITIAL_ERROR = np.array((9.2, -4.0))  # 10 degrees
PILOT_WARNING = "Gimbal released to the pilot"


def start_simulation(autopilot, *delays, **options):
    """Return a simulation whose controller has discovered the gimbal, and has no target."""
    simulation = GimbalSimulation(autopilot, *delays, **options)
    simulation.run_for(3.6)
    return simulation


def get_max_error(errors, start_time=0.0):
    return np.hypot(*errors[round(start_time / TIME_STEP) :].T).max()


def assert_step_response(simulation, initial_error=INITIAL_ERROR):
    simulation.select_target(initial_error)
    errors = simulation.run_for(2.8)
    overshoot = (-errors @ initial_error).max() / (initial_error @ initial_error)
    assert overshoot < 0.08 and get_max_error(errors, 2) < 0.05 * np.hypot(*initial_error)


def assert_stopped(autopilot, expected_owner=NO_OWNER):
    assert autopilot.owner == expected_owner and not autopilot.commanded_rate.any()


def count_setpoints(autopilot):
    return sum(message.get_type() == "GIMBAL_MANAGER_SET_ATTITUDE" for message in autopilot.received_messages)


@pytest.fixture(scope="module")
def tracker():
    with Tracker(backend="cpu") as tracker:
        yield tracker


@pytest.fixture(params=[FakePx4, FakeArduPilot])
def autopilot(request):
    return request.param()


@pytest.fixture
def simulation(autopilot):
    """The gimbal is following a moving target."""
    simulation = start_simulation(autopilot)
    simulation.select_target((2, 1), velocity=(3, 0))
    simulation.run_for(1)
    assert autopilot.owner == CAMERA_ADDRESS and autopilot.commanded_rate[0] > 1
    return simulation


@pytest.mark.parametrize("autopilot_class, delays", [(FakePx4, (0.05, 0.05)), (FakeArduPilot, (0.1, 0.3))])
def test_closed_loop_with_the_real_tracker(tracker, autopilot_class, delays):
    assert_step_response(start_simulation(autopilot_class(), *delays, tracker=tracker))
    simulation = start_simulation(autopilot_class(), *delays, tracker=tracker)
    simulation.select_target((-5, 0), velocity=(10, 0))
    assert get_max_error(simulation.run_for(3), 1.5) < 2


@pytest.mark.parametrize("reports_attitude", [True, False])
@pytest.mark.parametrize("delays", [(0.05, 0.05, 0), (0.05, 0.35, 0), (0.35, 0.05, 0), (0.05, 0.05, 0.3)])
def test_latency_is_measured_wherever_it_arises(delays, reports_attitude):
    autopilot = FakeArduPilot()
    autopilot.reports_attitude = reports_attitude
    simulation = start_simulation(autopilot, *delays)
    assert_step_response(simulation)
    expected_latency = delays[0] + delays[1] + 0.05  # with the motor's time constant
    assert simulation.controller.control_law.latency == pytest.approx(expected_latency, abs=0.05)
    simulation.target_velocity = np.array((10, 0))
    assert get_max_error(simulation.run_for(2.5), 2) < 0.5  # centered, not trailed


def test_latency_estimate_is_not_biased_by_a_maneuvering_target():
    simulation = start_simulation(FakePx4(), 0.05, 0.35)
    simulation.select_target((0, 0))
    for index in range(100):
        simulation.target_velocity = np.array((10 * math.sin(index / 10), 0))
        assert get_max_error(simulation.run_for(0.1)) < 5
    assert simulation.controller.control_law.latency == pytest.approx(0.45, abs=0.08)


@pytest.mark.parametrize("fov, attitude", [(3, (0, 0)), (90, (0, 0)), (30, (175, -60))])
def test_step_response_is_independent_of_zoom_and_attitude(autopilot, fov, attitude):
    autopilot.attitude, autopilot.heading = np.array(attitude, float), 120
    simulation = start_simulation(autopilot)
    simulation.camera_model.fov = fov
    assert_step_response(simulation, INITIAL_ERROR * fov / 30)


def test_target_stays_centered_while_the_vehicle_turns(simulation, autopilot):
    autopilot.heading_rate = 30
    assert get_max_error(simulation.run_for(2), 0.5) < 1


@pytest.mark.parametrize("rate_gain", [0.7, 1.3])
def test_target_is_not_trailed_by_a_gimbal_with_inaccurate_rates(rate_gain):
    autopilot = FakeArduPilot()
    autopilot.rate_gain = rate_gain
    simulation = start_simulation(autopilot, 0.1, 0.3)
    simulation.select_target((-5, 0), velocity=(10, 0))
    assert get_max_error(simulation.run_for(6), 5) < 0.5


def test_gimbal_at_its_limit_does_not_wind_up(simulation, autopilot):
    autopilot.yaw_limit = autopilot.attitude[0] + 1
    simulation.run_for(2)
    simulation.target_velocity = np.array((-6, 0))
    assert get_max_error(simulation.run_for(3), 2) < 1


def test_rate_is_limited(autopilot):
    simulation = start_simulation(autopilot, max_rate=5)
    simulation.select_target(INITIAL_ERROR)
    speeds = np.hypot(*np.diff(simulation.run_for(1.5), axis=0).T) / TIME_STEP
    assert 4.9 < speeds.max() < 5.001


def test_nothing_is_commanded_without_a_target(autopilot):
    autopilot.owner, autopilot.has_active_input = STATION_ADDRESS, True
    start_simulation(autopilot)
    assert autopilot.owner == STATION_ADDRESS and not count_setpoints(autopilot)


@pytest.mark.parametrize(
    "attribute, value, timeout",
    [
        ("target_ids", [], 0.3),
        ("target_state", State.LOST, 0.3),
        ("target_state", State.COASTING, 0.9),
        ("is_camera_connected", False, 0.9),
    ],
)
def test_gimbal_stops_and_is_released_without_a_recent_detection(simulation, autopilot, attribute, value, timeout):
    setattr(simulation, attribute, value)
    simulation.run_for(timeout)
    assert_stopped(autopilot)


def test_old_results_are_ignored(autopilot):
    simulation = start_simulation(autopilot, tracking_delay=0.7)
    simulation.select_target()
    simulation.run_for(1.5)
    assert not count_setpoints(autopilot)


@pytest.mark.parametrize("lost_duration, needs_confirmation", [(0.08, False), (2, False), (3.5, True)])
def test_reacquired_target_needs_confirmation_after_a_long_loss(
    simulation, autopilot, lost_duration, needs_confirmation
):
    simulation.target_state, simulation.target_velocity = State.LOST, np.array((1, 0))
    simulation.run_for(lost_duration)
    simulation.target_state = State.TRACKING
    simulation.run_for(1)
    assert simulation.warnings == ["Gimbal holding: select the target to confirm"] * needs_confirmation
    if needs_confirmation:
        assert_stopped(autopilot)
        simulation.select_target()
        simulation.run_for(0.6)
    assert autopilot.owner == CAMERA_ADDRESS


def test_gimbal_does_not_switch_to_a_remaining_target(simulation, autopilot):
    simulation.target_ids = [0, 1]
    simulation.run_for(0.3)
    simulation.target_ids = [1]
    simulation.run_for(0.5)
    assert_stopped(autopilot)


@pytest.mark.parametrize("state", [State.TRACKING, State.LOST])
def test_ground_station_keeps_control_until_the_next_selection(simulation, autopilot, state):
    simulation.target_state = state
    simulation.run_for(0.5)
    autopilot.take_control_from_station()
    simulation.run_for(0.3)
    simulation.target_state, setpoint_count = State.TRACKING, count_setpoints(autopilot)
    simulation.run_for(1)
    assert autopilot.owner == STATION_ADDRESS and count_setpoints(autopilot) == setpoint_count
    assert simulation.warnings == [PILOT_WARNING]
    simulation.select_target()
    simulation.run_for(0.6)
    assert autopilot.owner == CAMERA_ADDRESS


def test_rc_stick_takes_control(simulation, autopilot):
    autopilot.move_stick()
    simulation.run_for(0.4)
    assert_stopped(autopilot, AUTOPILOT_ADDRESS if isinstance(autopilot, FakePx4) else NO_OWNER)
    assert simulation.warnings == [PILOT_WARNING]
    assert isinstance(autopilot, FakePx4) or autopilot.mount_mode == mavlink.MAV_MOUNT_MODE_RC_TARGETING


@pytest.mark.parametrize("autopilot", [FakeArduPilot], indirect=True)
def test_retract_switch_overrides_any_selection(simulation, autopilot):
    autopilot.pulse_widths[1] = 1900  # flying the vehicle is not a takeover
    simulation.run_for(0.3)
    assert not simulation.warnings
    autopilot.retract_gimbal()
    simulation.run_for(0.4)
    simulation.select_target()
    simulation.run_for(0.6)
    assert_stopped(autopilot)
    assert autopilot.mount_mode == mavlink.MAV_MOUNT_MODE_RETRACT


def test_dropped_release_is_repeated(simulation, autopilot):
    simulation.is_link_connected, simulation.target_ids = False, []
    simulation.run_for(0.5)
    simulation.is_link_connected = True
    simulation.run_for(0.5)
    assert_stopped(autopilot)


def test_pilot_is_told_if_control_is_not_granted():
    autopilot = FakePx4()
    autopilot._handle_gimbal_command = lambda command, sender: None
    simulation = start_simulation(autopilot)
    simulation.select_target()
    simulation.run_for(4)
    assert simulation.warnings == ["Gimbal control was not granted"]


def test_command_follows_the_zoom_and_releases_the_gimbal_on_exit(video_path):
    autopilot = FakePx4()
    autopilot.intervals["GIMBAL_MANAGER_STATUS"] = 0.1
    zoom_camera = mavlink.MAVLink(autopilot, SYSTEM_ID, 101)
    options = "--box", "60,49,40,22", "--fov", 60, "--gimbal", "--zoom-camera-id", 101

    def run_until(predicate):
        deadline = time.monotonic() + 30
        while not predicate():
            step_start = time.monotonic()
            assert step_start < deadline
            time.sleep(TIME_STEP)  # one iteration of the autopilot; the process under test has a real clock
            while select.select([endpoint], [], [], 0)[0]:
                autopilot.receive_bytes(endpoint.recv(4096))
            autopilot.advance_time(time.monotonic() - step_start)
            output = autopilot.pop_bytes()
            if output and process.returncode is None:
                endpoint.sendto(output, camera_endpoint)

    def has_yaw(expected_yaw):
        arrays = [message for message in autopilot.received_messages if message.get_type() == "DEBUG_FLOAT_ARRAY"]
        return arrays and arrays[-1].data[0] == pytest.approx(expected_yaw, rel=0.15)

    with bind_socket() as endpoint, start_camera(
        video_path, f"udpout:{LOOPBACK}:{get_port(endpoint)}", *options
    ) as process:
        endpoint.settimeout(60)
        camera_endpoint = endpoint.recvfrom(4096)[1]
        run_until(lambda: autopilot.commanded_rate[0] < -1 and autopilot.commanded_rate[1] > 1)  # left and up
        run_until(lambda: has_yaw(-16.1))
        for fov in (6, math.nan):
            zoom_camera.camera_fov_status_send(*[0] * 7, (1, 0, 0, 0), fov, math.nan)
        run_until(lambda: has_yaw(-1.5) and autopilot.owner == CAMERA_ADDRESS)
        process.terminate()
        process.wait()
        run_until(lambda: autopilot.owner == NO_OWNER)
    assert_stopped(autopilot)
