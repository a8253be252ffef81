"""Which programs are allowed by default, and which reach further than files."""


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


SHELL_BUILTINS = names("""
    : . [ alias bg bind break builtin caller cd command compgen complete compopt continue declare dirs disown
    echo enable eval exec exit export false fc fg getopts hash help history jobs kill let local logout mapfile
    popd printf pushd pwd read readarray readonly return set shift shopt source suspend test times trap true
    type typeset ulimit umask unalias unset wait
""")

DEFAULT_ALLOWLIST = (SHELL_BUILTINS - names(". source eval kill enable fc")) | names("""
    basename chgrp chmod chown cp dd df dir dirname du fd fdfind file find install link ln locate ls lsattr
    mkdir mkfifo mktemp mv namei pathchk readlink realpath rename rm rmdir shred stat sync touch tree truncate
    unlink vdir getfacl chattr mountpoint trash eza exa

    awk base32 base64 basenc bc cat cmp col colrm column comm csplit cut diff diff3 dos2unix egrep envsubst
    expand expr factor fgrep fmt fold gawk grep head hexdump hd iconv join jq less look mawk more nawk nl
    numfmt od paste patch pr ptx rev rg sdiff sed seq shuf sort split sponge strings tac tail tee tr tsort
    unexpand uniq unix2dos wc xargs xxd yes yq

    b2sum cksum md5 md5sum sha1sum sha224sum sha256sum sha384sum sha512sum shasum sum

    7z bunzip2 bzcat bzgrep bzip2 compress cpio gunzip gzcat gzip lz4 tar uncompress unxz unzip unzstd xz
    xzcat xzgrep zcat zcmp zdiff zegrep zfgrep zgrep zip zipinfo zstd zstdcat

    apropos arch blkid cal clear date dmesg env findmnt free fuser getconf getent groups hostname id ifconfig
    ionice iostat ip journalctl last locale logname lsb_release lsblk lscpu lsmem lsmod lsof lspci lsusb man
    mount mpstat ncal netstat nice nohup nproc pgrep pidof printenv ps pstree sleep ss stdbuf sysctl time
    timeout top tput tty uname uptime users uuidgen vmstat w watch whatis whereis which who whoami

    ditto mdfind mdls pbcopy pbpaste plutil sw_vers system_profiler vm_stat xattr
    gdate gfind ggrep greadlink gsed gsort gstat gtar gtimeout gxargs

    git
""")

SHELLS = names("sh bash dash zsh ksh mksh ash fish csh tcsh")

NETWORK = "network"
MAYBE_NETWORK = "maybe the network"
"""Its address seems to be a folder, but settings may lead elsewhere. A rehearsal can tell."""
PROCESSES = "processes"
SYSTEM = "system settings"

_FETCHES = "install i ci add update upgrade download publish sync get fetch pull push search create lock"

BEYOND_FILES: tuple[tuple[str, frozenset[str], frozenset[str]], ...] = (
    # Each row: an effect, its programs, and the arguments that cause it (if none, every use does).
    (NETWORK, names("curl wget ssh scp sftp ftp nc ncat netcat socat telnet ping ping6 dig host"), names("")),
    (NETWORK, names("nslookup whois traceroute mtr nmap http gh glab aws gcloud az kubectl helm"), names("")),
    (
        NETWORK,
        names("terraform ansible ansible-playbook rclone npx uvx mail sendmail ssh-copy-id"),
        names(""),
    ),
    (NETWORK, names("psql mysql redis-cli mongosh ssh-keyscan yt-dlp aria2c"), names("")),
    (NETWORK, names("pip pip3 pipx uv poetry conda mamba npm pnpm yarn bun cargo go gem"), names(_FETCHES)),
    (NETWORK, names("bundle composer apt apt-get dnf yum apk zypper brew snap flatpak"), names(_FETCHES)),
    (NETWORK, names("docker podman"), names("pull push login build")),
    (PROCESSES, names("kill killall pkill renice systemctl service launchctl docker podman"), names("")),
    (PROCESSES, names("tmux screen open xdg-open osascript at reboot shutdown halt poweroff"), names("")),
    (PROCESSES, names("lsof fuser strace gdb supervisorctl pm2"), names("")),
    (SYSTEM, names("sudo doas su pkexec umount swapon swapoff modprobe iptables nft ufw crontab"), names("")),
    (SYSTEM, names("useradd userdel usermod groupadd passwd chsh timedatectl hostnamectl nmcli"), names("")),
    (SYSTEM, names("defaults diskutil networksetup pmset scutil pbcopy xclip wl-copy pacman"), names("")),
    (SYSTEM, names("apt apt-get dnf yum apk zypper brew snap"), names("install remove purge upgrade add")),
)
