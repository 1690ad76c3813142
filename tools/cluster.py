"""A test cluster on this machine: a login host and a few compute hosts in namespaces, under a real Slurm.

    apt-get install slurmctld slurmd slurm-client munge libpmix-dev iproute2 vde-switch vde-wirefilter
    sudo tools/env python -m tools.cluster -- srun --mpi=pmi2 -N 3 hpclss run analysis.yaml
    sudo tools/env python -m tools.cluster --hosts 4 --delay 5            # a shell on the login host

It brings the cluster up, runs the command on the login host, and takes the cluster down. Each host has its own name,
address, processes, /dev/shm, /run, TMPDIR and home. All other folders are shared, as is Numba's cache.

The bridge that joins the hosts is inside the login host, and there is no route out. The machine's own network, and any
Slurm that it runs, are not touched. A host's processes end with its first one, which ends when this tool does, or after
--lifetime.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from platformdirs import user_cache_path

from tools import workloads

LOGIN = "login"
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL")
_PROGRAMS = ("unshare", "nsenter", "ip", "munged", "slurmctld", "slurmd", "srun")
_UNSHARE = ("unshare", "--net", "--uts", "--ipc", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child")
# Open MPI refuses root, and would bind each host's first rank to the same core.
_MPI_VARIABLES = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_SLURM = """
ClusterName=test
SlurmctldHost=login
SlurmUser=root
AuthInfo=socket=/run/munge.socket,cred_expire=10
StateSaveLocation=/run/slurmctld
SlurmdSpoolDir=/run/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
SlurmdTimeout={node_timeout}
ReturnToService=2
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MinJobAge=3600
NodeName={nodes} CPUs={ranks_a_host}
PartitionName=all Nodes=ALL Default=YES
"""
# A host's first process. MPI libraries tell machines apart by their boot_id. `cat` ends when this tool's pipe closes.
_BOOT = """
set -e
hostname "$1"
mount -t sysfs none /sys
mount -t tmpfs none /dev/shm
mount -t tmpfs none /run
mkdir /run/tmp /run/home /run/slurmd
echo "$2" > /run/boot_id
mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
mount --bind "$3/hosts" /etc/hosts
mount --bind /dev/null /etc/resolv.conf
ip link set lo up
echo up
timeout "$4" cat
exit
"""


def why_unavailable():
    """Return why no cluster can be made here, or None if one can."""
    if missing := [program for program in _PROGRAMS if not shutil.which(program)]:
        return f"the test cluster needs {', '.join(missing)}: see tools/cluster.py for Debian's packages"
    trial = "mount -t sysfs none /sys && ip link add bridge0 type bridge && ip link add type veth"
    attempt = subprocess.run([*_UNSHARE, "sh", "-c", trial], capture_output=True, text=True)
    return f"namespaces cannot be made, which takes root: {attempt.stderr.strip()}" if attempt.returncode else None


def until(condition, seconds, what):
    """Wait until `condition` returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.25)
    return value


class Cluster:
    """The running hosts. `running_cluster` makes one."""

    def __init__(self, folder, nodes, lifetime):
        self.folder = folder
        self.nodes = nodes
        self.addresses = {host: f"10.77.0.{number}" for number, host in enumerate([LOGIN, *nodes], 1)}
        self.environment = os.environ | _MPI_VARIABLES | workloads.ONE_CORE_A_RANK
        self.environment |= {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "TMPDIR": "/run/tmp",
            "HOME": "/run/home",
            "NUMBA_CACHE_DIR": os.environ.get("NUMBA_CACHE_DIR") or str(user_cache_path("hpclss")),
        }
        self._lifetime = lifetime
        self._holders = {}  # by host: the `unshare` whose child is the host's first process
        self._started = []

    def _first_process(self, host):
        return psutil.Process(self._holders[host].pid).children()[0]

    def start(self, host, *words, cwd=None, variables=None, **streams):
        """Start a command on `host`, and return its Popen."""
        enter = ["nsenter", "--all", f"--target={self._first_process(host).pid}", f"--wd={cwd or Path.cwd()}"]
        process = subprocess.Popen([*enter, *map(str, words)], env=self.environment | (variables or {}), **streams)
        self._started = [*(other for other in self._started if other.poll() is None), process]
        return process

    def ask(self, *words, host=LOGIN, seconds=120, **how):
        """Run a command that must succeed, and return what it prints."""
        process = self.start(host, *words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, **how)
        output = process.communicate(timeout=seconds)[0]
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, words, output)
        return output.strip()

    def _ip(self, host, *commands):
        enter = ["nsenter", "--net", f"--target={self._first_process(host).pid}"]
        subprocess.run([*enter, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)

    def _daemon(self, host, *words):
        with (self.folder / f"{host}.log").open("a") as log:
            self.start(host, *words, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def _create(self, host):
        words = [*_UNSHARE, "bash", "-c", _BOOT, "boot", host, uuid.uuid4(), self.folder, self._lifetime]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holders[host] = subprocess.Popen(list(map(str, words)), start_new_session=True, **pipes)
        if self._holders[host].stdout.readline() != b"up\n":
            raise RuntimeError(f"the host {host} did not start")

    def _start_slurm(self, host, daemon):
        files = [f"--key-file={self.folder}/munge.key", "--pid-file=/run/munge.pid", "--seed-file=/run/munge.seed"]
        self._daemon(host, "munged", "--foreground", "--force", "--socket=/run/munge.socket", *files)
        until(Path(f"/proc/{self._first_process(host).pid}/root/run/munge.socket").exists, 30, f"munged on {host}")
        self._daemon(host, daemon, "-D")

    def boot_login(self):
        """Start the login host, with the bridge and Slurm's controller."""
        self._create(LOGIN)
        address = f"address add {self.addresses[LOGIN]}/24 dev eth0"
        self._ip(LOGIN, "link add eth0 address 02:00:00:00:00:01 type bridge", address, "link set eth0 up")
        self._start_slurm(LOGIN, "slurmctld")

    def boot(self, node):
        """Start a compute host, for the first time or after `kill`."""
        self._create(node)
        peer = f"peer name eth0 address 02:00:00:00:01:{self.nodes.index(node):02x}"
        link = f"link add {node} type veth {peer} netns {self._first_process(node).pid}"
        self._ip(LOGIN, link, f"link set {node} master eth0 up")
        self._ip(node, f"address add {self.addresses[node]}/24 dev eth0", "link set eth0 up")
        self._start_slurm(node, "slurmd")

    def delay(self, milliseconds):
        """Make packets take this long from one compute host to another, each way. It can be called once."""
        for node in self.nodes:
            near, far, bridge, socket = f"{node}-near", f"{node}-far", f"{node}-bridge", f"/run/{node}.vde"
            self._ip(
                LOGIN,
                *(f"tuntap add {tap} mode tap" for tap in (near, far)),
                f"link add {bridge} up type bridge",
                *(f"link set {link} master {bridge} up" for link in (node, near)),
                f"link set {far} master eth0 up",
            )
            self.ask("vde_switch", "--daemon", "--hub", "--tap", near, "--sock", socket)
            wire = f"sleep {self._lifetime} | wirefilter -v {socket}:tap://{far} -d {milliseconds / 2}"
            self._daemon(LOGIN, "sh", "-c", wire)

    def cut(self, node):
        """Drop every packet to and from `node`, without telling it."""
        self._ip(LOGIN, f"link set {node} nomaster")

    def _end(self, host):
        holder = self._holders.pop(host)
        holder.communicate(timeout=60)  # when its first process ends, the kernel kills all that is in the host

    def kill(self, node):
        """Take the power from `node`: its processes end, and no other host is told."""
        self._ip(LOGIN, f"link delete {node}")
        self._end(node)

    def take_down(self):
        """End every host, and with them everything that was started here."""
        for process in self._started:
            if process.poll() is None:
                process.send_signal(signal.SIGCONT)  # nsenter stops when its command does
        for host in reversed(list(self._holders)):
            self._end(host)
        for process in self._started:
            process.wait(30)

    def ranks(self, *nodes):
        """Return the processes of the running job's ranks, by rank, on some compute hosts or on all."""
        ranks = {}
        for node in nodes or self.nodes:
            for process in self._first_process(node).children(recursive=True):  # Slurm's steps are orphans
                with suppress(psutil.NoSuchProcess):
                    if process.name() == "hpclss" and "supervise" not in process.cmdline():
                        variables = process.environ()
                        ranks[int(next(variables[name] for name in _RANK_VARIABLES if name in variables))] = process
        return ranks

    def job(self, number):
        """Return what Slurm says of a job, such as its JobState, ExitCode and Restarts."""
        words = self.ask("scontrol", "--oneliner", "show", "job", number).split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def ending(self, number, seconds=900):
        """Wait for the end of a job, and return its state and exit status."""
        until(lambda: self.job(number)["JobState"] in ENDED, seconds, f"the end of job {number}")
        job = self.job(number)
        return job["JobState"], int(job["ExitCode"].partition(":")[0])


@contextmanager
def running_cluster(hosts=3, ranks_a_host=64, lifetime=3600, node_timeout=300):
    """Yield a `Cluster` of `hosts` idle compute hosts, which lasts `lifetime` seconds at most.

    `node_timeout` is the seconds after which Slurm gives a silent host up. The default is Slurm's own.
    """
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cluster-")))
        cluster = Cluster(folder, [f"node{number}" for number in range(1, hosts + 1)], lifetime)
        stack.callback(cluster.take_down)
        names = [f"{address} {host}\n" for host, address in cluster.addresses.items()]
        (folder / "hosts").write_text("".join(["127.0.0.1 localhost\n", *names]))
        settings = _SLURM.format(nodes=",".join(cluster.nodes), ranks_a_host=ranks_a_host, node_timeout=node_timeout)
        (folder / "slurm.conf").write_text(settings)
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # none is used, but slurmd would look for them
        subprocess.run(["mungekey", f"--keyfile={folder}/munge.key"], check=True)
        cluster.boot_login()
        for node in cluster.nodes:
            cluster.boot(node)
        try:
            until(lambda: cluster.ask("sinfo", "--noheader", "--format=%T") == "idle", 120, "Slurm")
        except (TimeoutError, subprocess.CalledProcessError) as error:
            error.add_note("\n".join(log.read_text()[-2000:] for log in sorted(folder.glob("*.log"))))
            raise
        yield cluster


def main():
    parser = workloads.arguments_of(__doc__)
    parser.add_argument("command", nargs="*", default=["bash"])
    parser.add_argument("--hosts", type=int, default=3, choices=range(1, 9), help="compute hosts")
    parser.add_argument("--delay", type=workloads.positive(float), help="milliseconds between hosts, each way")
    parser.add_argument("--lifetime", type=workloads.positive(int), default=3600, help="seconds")
    arguments = parser.parse_args()
    if reason := why_unavailable():
        sys.exit(reason)
    with running_cluster(arguments.hosts, lifetime=arguments.lifetime) as cluster:
        if arguments.delay:
            cluster.delay(arguments.delay)
        sys.exit(cluster.start(LOGIN, *arguments.command).wait())


if __name__ == "__main__":
    main()
