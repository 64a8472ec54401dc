"""What srun starts on each node for `seatrial slurm certify`. Users do not run it."""

import os

import typer

from seatrial.commands.agent import run_agent
from seatrial.options.groups import with_options
from seatrial.options.probes import DeviceChoice, ProbeOptions
from seatrial.options.storage import StorageOption
from seatrial.output import BAD_INPUT
from seatrial.service_log import LogFormat, give_up, start_logging
from seatrial.slurm.task import end_of_input, read_access
from seatrial_common.errors import InputError
from seatrial_common.private_folder import private_folder


@with_options(probes=ProbeOptions)
def agent(
    probes: ProbeOptions, storage: StorageOption = None, slurm_gpus: int | None = None
) -> None:
    """--slurm-gpus is how many the job has here, where Slurm hands them out."""
    start_logging(LogFormat.TEXT)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", None if slurm_gpus is None else "")
    given = len(visible.split(",")) if visible else 0
    try:
        if probes.device is DeviceChoice.GPU and given < (slurm_gpus or 0):
            raise InputError(
                f"the job has {slurm_gpus} GPUs here, and CUDA_VISIBLE_DEVICES names {given}. The "
                "rest would go untested. Ask Slurm for them with --gpus-per-node."
            )
        access, node = read_access(), os.environ["SLURMD_NODENAME"]
        with private_folder() as state:
            run_agent(
                node=node,
                state=state,
                connection=access.connection(node, state),
                probes=probes.settings(visible_gpus=visible, in_job=True),
                address=None if probes.interface else access.address_for_peers(node),
                storage=storage or (),
                stop_when=end_of_input,
            )
    except InputError as error:
        raise give_up(LogFormat.TEXT, str(error), BAD_INPUT) from None


if __name__ == "__main__":
    typer.run(agent)
