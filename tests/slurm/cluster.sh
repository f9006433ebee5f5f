#!/usr/bin/env bash
# Runs a one-node Slurm on loopback until it is terminated, with all its files in DIR. Needs root, and
# Debian's slurm-wlm and munge. Clients reach it with SLURM_CONF=DIR/slurm.conf.
# Usage: cluster.sh DIR CONTROLLER_PORT NODE_PORT
set -euo pipefail
dir=$1
host=$(hostname -s)
mkdir -p "$dir/state" "$dir/spool"
head -c 64 /dev/urandom >"$dir/munge.key"
chmod 400 "$dir/munge.key"

cat >"$dir/slurm.conf" <<CONF
ClusterName=melu
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$2
SlurmdPort=$3
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$dir/munge.socket
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=$host NodeAddr=127.0.0.1 CPUs=2
PartitionName=test Nodes=ALL Default=YES State=UP
CONF
export SLURM_CONF=$dir/slurm.conf

trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT
munged --foreground --force --key-file="$dir/munge.key" --socket="$dir/munge.socket" \
  --pid-file="$dir/munge.pid" --seed-file="$dir/munge.seed" &
for _ in $(seq 100); do [ -S "$dir/munge.socket" ] || sleep 0.1; done
slurmctld -D &
slurmd -D &
wait -n
