"""Logging in to, and working over, a real sshd."""

import base64
import os
import random
import socket
import subprocess
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from deploykit.errors import HostLost, Refused
from deploykit.local import LocalTransport
from deploykit.ssh import link
from deploykit.ssh.certificates import read_certificate
from deploykit.ssh.network import Network
from deploykit.via import ViaTransport
from tests.lab import wait_for
from tests.lab.processes import reserved_port
from tests.lab.sshd import Relay, Sshd, keygen


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def closed_port(stack):
    return stack.enter_context(reserved_port())


@pytest.fixture
def make_sshd(root, tmp_path, stack):
    return lambda *args, **more: stack.enter_context(Sshd(root, tmp_path / "sshd", *args, **more))


@pytest.fixture
def sshd(make_sshd):
    return make_sshd()


@pytest.fixture
def agent(tmp_path_factory, stack):
    """Starts an agent that holds the given keys, and returns its socket."""

    def start(*keys):
        path = tmp_path_factory.mktemp("a") / "s"
        process = subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.PIPE)
        stack.enter_context(process)
        stack.callback(process.terminate)
        process.stdout.readline()
        env = os.environ | {"SSH_AUTH_SOCK": str(path)}
        subprocess.run(["ssh-add", "-q", *keys], env=env, check=True)
        return path

    return start


@pytest.fixture(params=["ssh", "local", "via ssh", "via env"])
def transport(request, stack):
    if request.param == "via env":
        return stack.enter_context(closing(ViaTransport("web", ["env"])))
    if request.param == "via ssh":
        via = ["ssh", "-F", str(request.getfixturevalue("sshd").config()), "web"]
        return stack.enter_context(closing(ViaTransport("web", via)))
    if request.param == "local":
        local = LocalTransport()
        stack.callback(local.close)
        return local
    return stack.enter_context(Network(request.getfixturevalue("sshd").config())).connect("web")


def output(pipe):
    return b"".join(iter(pipe.receive, b""))


def whoami(config, destination="web"):
    with Network(config) as network:
        return output(network.connect(destination).spawn(["whoami"])).decode().strip()


def refusal(config, destination="web", **options):
    with Network(config, **options) as network, pytest.raises(Refused) as caught:
        network.connect(destination)
    return caught.value


def certify(authority, key, *options):
    sign = ["ssh-keygen", "-q", "-s", authority, "-I", "test", *options, f"{key}.pub"]
    subprocess.run(sign, check=True)


# Pipes and sockets


def test_arguments_reach_the_process_as_they_are(transport):
    words = ["a b", "$HOME", "`id`", "'\"", "*", "\n", "é", "", "!a", "\\n\\\\", "%s"]
    assert output(transport.spawn(["printf", "%s|", *words])).decode() == "|".join(words) + "|"


def test_binary_data_flows_both_ways_while_standard_error_floods(transport):
    data = random.Random(1).randbytes(5_000_000)
    script = f"yes | head -c 5000000 >&2; head -c {len(data)}; echo last words >&2"
    pipe = transport.spawn(["sh", "-c", script])
    pipe.send(data)
    assert output(pipe) == data
    assert pipe.errors().endswith("last words\n") and len(pipe.errors()) < 10_000
    with pytest.raises(OSError):
        pipe.send(data)


def test_data_keeps_flowing_while_the_keys_are_renewed(make_sshd):
    data = random.Random(2).randbytes(8_000_000)
    with Network(make_sshd("RekeyLimit 1M").config()) as network:
        pipe = network.connect("web").spawn(["head", "-c", str(len(data))])
        pipe.send(data)
        assert output(pipe) == data


def test_closing_a_pipe_frees_a_sender_and_a_receiver(transport):
    pipe = transport.spawn(["sh", "-c", "head -c 1 >/dev/null; echo reading; exec sleep 5"])
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(pipe.send, bytes(20_000_000))
        assert pipe.receive() == b"reading\n"
        receiving = pool.submit(pipe.receive)
        pipe.close()
        assert receiving.result() == b""
        assert isinstance(sending.exception(), OSError)


@pytest.mark.parametrize("ends", ["pipe", "transport"])
def test_a_process_sees_the_end_of_its_input_and_lives_on(sshd, ends):
    with Network(sshd.config()) as network:
        transport = network.connect("web")
        pipe = transport.spawn(["sh", "-c", "echo up; cat; touch /srv/survived"])
        assert pipe.receive() == b"up\n"
        (pipe if ends == "pipe" else transport).close()
        assert wait_for((sshd.folder / "survived").exists)


@pytest.mark.parametrize("transport", ["ssh", "local"], indirect=True)
def test_a_dialled_socket_carries_bytes_until_the_transport_closes(transport):
    with socket.create_server(("127.0.0.1", 0)) as server:
        near = transport.dial(*server.getsockname())
        with near, server.accept()[0] as far:
            near.sendall(b"ping")
            assert far.recv(9) == b"ping"
            far.sendall(b"pong")
            assert near.recv(9) == b"pong"
            transport.close()
            assert near.recv(9) == b""


@pytest.mark.parametrize("transport", ["ssh", "local"], indirect=True)
def test_dialling_a_closed_port_is_refused(transport, closed_port):
    with pytest.raises(ConnectionRefusedError):
        transport.dial("127.0.0.1", closed_port)


def test_dials_that_fail_together_each_get_their_own_reason(make_sshd, stack, closed_port):
    forbidden_port = stack.enter_context(reserved_port())
    sshd = make_sshd(f"PermitOpen 127.0.0.1:{closed_port}")
    transport = stack.enter_context(Network(sshd.config())).connect("web")

    with ThreadPoolExecutor(20) as pool:
        ports = [closed_port, forbidden_port] * 100
        dials = [pool.submit(transport.dial, "127.0.0.1", port) for port in ports]

    assert [type(it.exception()) for it in dials] == [ConnectionRefusedError, PermissionError] * 100


def test_closing_frees_every_call_that_is_stuck_on_a_silent_link(sshd):
    with Relay(sshd.port) as relay, Network(sshd.config(Port=relay.port)) as network:
        transport = network.connect("web")
        pipes = [transport.spawn(["cat"]) for _ in range(6)]  # more than TCP will buffer
        relay.silent = True
        with ThreadPoolExecutor(9) as pool:
            calls = [pool.submit(pipe.send, os.urandom(4_000_000)) for pipe in pipes]
            calls.append(pool.submit(transport.dial, "127.0.0.1", sshd.port))
            receiving = pool.submit(pipes[0].receive)
            spawning = pool.submit(transport.spawn, ["true"])
            with pytest.raises(TimeoutError):
                calls[0].result(1)
            transport.close()
            assert all(isinstance(call.exception(30), OSError) for call in calls)
            assert receiving.result(30) == b""
            assert isinstance(spawning.exception(30), HostLost)


def test_spawning_on_a_silent_link_gives_up(sshd, monkeypatch):
    monkeypatch.setattr(link, "SPAWN_SECONDS", 0.2)
    with Relay(sshd.port) as relay, Network(sshd.config(Port=relay.port)) as network:
        transport = network.connect("web")
        relay.silent = True
        with pytest.raises(HostLost, match="connection to web was lost"):
            transport.spawn(["true"])


# Finding the way


def test_an_included_alias_and_an_explicit_user_and_port_all_work(sshd, tmp_path, closed_port):
    (tmp_path / "more").write_text(f"Host web\n User root\n Port {sshd.port}\n ProxyJump none\n")
    config = sshd.config(f"Include {tmp_path}/more", User="nobody", Port=closed_port)
    assert whoami(config) == "root"
    assert whoami(config, f"root@other:{sshd.port}") == "root"


def test_an_ipv6_address_works(make_sshd):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        address = "::ffff:127.0.0.1"  # no IPv6 on loopback here
    else:
        address = "::1"
    sshd = make_sshd("ListenAddress [::1]:{port}" if address == "::1" else "")
    assert whoami(sshd.config(HostName=None, Port=1), f"root@[{address}]:{sshd.port}") == "root"


def test_many_hosts_share_one_login_to_each_jump_host(sshd):
    with Relay(sshd.port) as relay:
        config = sshd.config(f"Host outer\n Port {relay.port}\nHost web*\n ProxyJump outer,inner")
        with Network(config) as network, ThreadPoolExecutor(20) as pool:
            links = list(pool.map(network.connect, [f"web{n}" for n in range(20)]))
            assert {output(each.spawn(["whoami"])) for each in links} == {b"root\n"}
        assert relay.connections == 1
    assert wait_for(lambda: sum("Accepted publickey" in line for line in sshd.log) == 22)
    assert not any("MaxStartups" in line for line in sshd.log)


def test_eight_logins_are_under_way_at_most_and_closing_ends_them(sshd):
    with Relay(sshd.port) as relay, ThreadPoolExecutor(12) as pool:
        relay.silent = True
        with Network(sshd.config(Port=relay.port, ConnectTimeout=60)) as network:
            logins = [pool.submit(network.connect, f"web{n}") for n in range(12)]
            wait_for(lambda: relay.connections >= 8)
            with pytest.raises(TimeoutError):
                logins[-1].result(0.5)
            assert relay.connections == 8
        assert all("called off" in login.exception(30).cause for login in logins)


def test_a_jump_host_has_its_key_checked_too(sshd):
    config = sshd.config("Host bastion\n HostKeyAlias stranger\nHost web\n ProxyJump bastion")
    assert "host key of bastion" in refusal(config).cause


def test_a_jump_host_that_forbids_forwarding_is_named(make_sshd):
    error = refusal(make_sshd("AllowTcpForwarding no").config("Host web\n ProxyJump bastion"))
    assert "sshd on bastion forbids TCP forwarding" in error.cause
    assert "AllowTcpForwarding" in error.fix


def test_jump_hosts_in_a_circle_are_refused(sshd):
    config = sshd.config("Host a\n Port 1\n ProxyJump b\nHost b\n Port 2\n ProxyJump a")
    assert "circle" in refusal(config, "a").cause


def test_a_proxy_command_carries_the_connection(sshd):
    proxy = f"ssh -F {sshd.folder}/ssh_config -W %h:%p bastion"
    assert whoami(sshd.config(f"Host web\n ProxyCommand {proxy}")) == "root"


def test_a_failing_proxy_command_is_quoted(sshd):
    error = refusal(sshd.config(ProxyCommand="sh -c 'echo token expired for %n >&2'"))
    assert "ProxyCommand" in error.cause
    assert error.output == "token expired for web"


def test_a_broken_or_missing_ssh_config_is_refused(tmp_path):
    assert "No such file" in refusal(tmp_path / "config").output
    (tmp_path / "config").write_text("Prot 22\n")
    assert "line 1" in refusal(tmp_path / "config").output


def test_a_closed_port_is_an_unreachable_host(sshd, closed_port):
    error = refusal(sshd.config(Port=closed_port))
    assert isinstance(error, HostLost)
    assert "Cannot reach web" in error.cause and "Connection refused" in error.cause


def test_dropped_logins_are_tried_again_and_print_nothing(sshd):
    script = (
        "import sys; from deploykit.ssh.network import Network; Network(sys.argv[1]).connect('web')"
    )
    with Relay(sshd.port, drop=2) as relay:
        argv = [sys.executable, "-c", script, sshd.config(Port=relay.port)]
        ran = subprocess.run(argv, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr, relay.connections) == (0, "", 3)


def test_a_silent_host_is_given_up_after_one_timeout(sshd):
    with Relay(sshd.port) as relay:
        relay.silent = True
        error = refusal(sshd.config(Port=relay.port, ConnectTimeout=1))
    assert "no answer in 1s" in error.cause
    assert relay.connections == 1


# Host keys


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("elsewhere {key}", "is not in known_hosts"),
        ("box {other}", "has changed"),
        ("box {key}\n@revoked * {key}", "is revoked"),
        ("@cert-authority b* {other}", "only through a certificate authority"),
        ("b*,!box {key}", "is not in known_hosts"),
    ],
)
def test_an_untrusted_host_key_is_refused_before_any_login(sshd, tmp_path, lines, cause):
    key = sshd.host_keys["ed25519"]
    sshd.known_hosts.write_text(lines.format(key=key, other=keygen(tmp_path / "other")) + "\n")
    with Relay(sshd.port) as relay:
        error = refusal(sshd.config(Port=relay.port, StrictHostKeyChecking="no"))
    assert cause in error.cause and "SHA256:" in error.cause
    assert relay.connections == 1
    assert not any("Accepted" in line for line in sshd.log)


@pytest.fixture
def certified(root, tmp_path, stack):
    """Starts an sshd that shows a certificate. Its known_hosts trusts only the authority "ca"."""

    def start(*options, kind="ed25519", signer="ca"):
        settings = f"HostCertificate /srv/host_{kind}-cert.pub"
        sshd = Sshd(root, tmp_path / "sshd", settings, host_keys=(kind,))
        sshd.known_hosts.write_text(f"@cert-authority b* {keygen(tmp_path / 'ca', kind)}\n")
        keygen(tmp_path / "stranger")
        certify(tmp_path / signer, sshd.folder / f"host_{kind}", *options)
        return stack.enter_context(sshd)

    return start


def openssh_logs_in(config):
    argv = ["ssh", "-F", config, "-oBatchMode=yes", "-oStrictHostKeyChecking=yes", "web", "true"]
    return subprocess.run(argv, capture_output=True).returncode == 0


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa"])
def test_a_host_certificate_is_trusted_until_it_is_revoked(certified, tmp_path, kind):
    sshd = certified("-h", "-n", "other,box", "-z", "7", kind=kind)
    assert whoami(sshd.config()) == "root"

    krl = tmp_path / "krl"
    revoke = ["ssh-keygen", "-qk", "-f", krl, "-s", tmp_path / "ca.pub", "-"]
    subprocess.run(revoke, input=b"serial: 7\n", check=True)
    assert "is revoked" in refusal(sshd.config(RevokedHostKeys=krl)).cause
    with sshd.known_hosts.open("a") as known:
        known.write(f"@revoked * {(tmp_path / 'ca.pub').read_text()}")
    error = refusal(sshd.config())
    assert "is revoked" in error.cause and "via" not in error.fix


@pytest.mark.parametrize(
    ("options", "signer", "cause"),
    [
        (["-n", "other"], "ca", "is for other, not for box"),
        (["-n", "box", "-V", "-2d:-1d"], "ca", "has expired"),
        (["-n", "box", "-V", "+1d:+2d"], "ca", "not valid yet"),
        (["-n", "box"], "stranger", "another authority"),
    ],
)
def test_a_host_certificate_that_openssh_refuses_is_refused(certified, options, signer, cause):
    config = certified("-h", *options, signer=signer).config()

    assert cause in refusal(config).cause
    assert not openssh_logs_in(config)


def test_a_certificate_that_was_altered_or_is_a_users_counts_for_nothing(tmp_path):
    keygen(tmp_path / "ca"), keygen(tmp_path / "key")
    certify(tmp_path / "ca", tmp_path / "key", "-n", "box")
    blob = base64.b64decode((tmp_path / "key-cert.pub").read_text().split()[1])

    assert "not one for a host" in read_certificate(blob).fault("box", 0)
    assert read_certificate(blob.replace(b"box", b"web")) is None


def test_curve25519_is_known_by_its_standard_name(make_sshd):
    assert whoami(make_sshd("KexAlgorithms curve25519-sha256").config()) == "root"


def test_what_only_openssh_can_do_gets_the_line_that_uses_it(make_sshd):
    error = refusal(make_sshd("KexAlgorithms sntrup761x25519-sha512@openssh.com").config())
    [host] = tomllib.loads(error.fix.rpartition("use it: ")[2])["hosts"]

    with closing(ViaTransport(host["host"], host["via"])) as transport:
        assert output(transport.spawn(["whoami"])) == b"root\n"


def test_the_line_that_the_fix_gives_makes_the_host_known(sshd):
    config = sshd.config(HostKeyAlias=None)
    sshd.known_hosts.write_text(refusal(config).fix.splitlines()[0].rpartition(": ")[2] + "\n")
    subprocess.run(["ssh-keygen", "-H", "-f", sshd.known_hosts], check=True, capture_output=True)
    assert whoami(config) == "root"


@pytest.mark.parametrize("kind", ["ecdsa", "rsa"])
def test_a_host_known_by_one_of_its_key_types_is_trusted(make_sshd, tmp_path, kind):
    sshd = make_sshd(host_keys=("ed25519", kind))
    old, known = keygen(tmp_path / "old", "ecdsa"), tmp_path / "known hosts"
    lines = [f"@cert-authority * {old}", f"@revoked * {old}", "junk", f"bo? {sshd.host_keys[kind]}"]
    known.write_text("\r\n".join(lines) + "\r\n")
    assert whoami(sshd.config(UserKnownHostsFile=f'{tmp_path}/absent "{known}"')) == "root"


def test_a_key_in_a_revocation_list_is_refused(sshd, tmp_path):
    public, krl = sshd.folder / "host_ed25519.pub", tmp_path / "krl"
    subprocess.run(["ssh-keygen", "-q", "-k", "-f", krl, f"{sshd.identity}.pub"], check=True)
    assert whoami(sshd.config(RevokedHostKeys=krl)) == "root"
    subprocess.run(["ssh-keygen", "-q", "-k", "-f", krl, public], check=True)
    for file in (krl, public):
        assert "is revoked" in refusal(sshd.config(RevokedHostKeys=file)).cause


# Our own keys


def test_the_right_key_is_found_behind_more_wrong_ones_than_sshd_allows(sshd, agent, tmp_path):
    wrong = [tmp_path / f"wrong{n}" for n in range(7)]
    for key in wrong:
        keygen(key)
    held = agent(*wrong, sshd.identity)
    assert whoami(sshd.config(IdentityAgent=held, IdentityFile=tmp_path / "absent")) == "root"


def test_identities_only_keeps_the_agents_other_keys_back(sshd, agent, tmp_path, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", str(agent(sshd.identity)))
    keygen(tmp_path / "wrong")
    options = {"IdentityAgent": None, "IdentitiesOnly": "yes"}
    error = refusal(sshd.config(IdentityFile=tmp_path / "wrong", **options))
    assert f"Cannot log in to web as root. It refused {tmp_path}/wrong." == error.cause
    sshd.identity.unlink()  # as with a password manager, which leaves only the public half
    assert whoami(sshd.config(IdentityFile=f"{sshd.identity}.pub", **options)) == "root"


def test_a_key_with_a_passphrase_works_through_the_agent_and_never_prompts(sshd, agent):
    held = agent(sshd.identity)
    lock = ["ssh-keygen", "-q", "-p", "-a", "1", "-N", "secret", "-f", sshd.identity]
    subprocess.run(lock, check=True)
    sshd.identity.with_suffix(".pub").unlink()
    error = refusal(sshd.config())
    assert "has a passphrase" in error.cause and "ssh-add" in error.fix
    assert whoami(sshd.config(IdentityAgent=held, IdentitiesOnly="yes")) == "root"


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa"])
def test_a_key_works_however_it_was_saved(sshd, tmp_path, kind):
    sshd.authorized_keys.write_text(keygen(key := tmp_path / "key", kind) + "\n")
    config = sshd.config(IdentityFile=key)
    paddings = [["-c", "-C", "x" * length] for length in range(8)]
    for change in [*paddings, ["-p", "-N", "", "-m", "PEM"], ["-p", "-N", "", "-m", "PKCS8"]]:
        subprocess.run(["ssh-keygen", "-q", *change, "-f", key], check=True, capture_output=True)
        assert whoami(config) == "root"
    key.write_bytes(key.read_bytes().replace(b"\n", b"\r\n").strip())
    assert whoami(config) == "root"


def test_a_host_that_wants_a_password_is_refused(make_sshd):
    sshd = make_sshd("PubkeyAuthentication no\nPasswordAuthentication yes")
    assert "wants password, and deploykit never prompts" in refusal(sshd.config()).cause


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa"])
def test_a_user_certificate_works_from_a_file_or_the_agent(sshd, agent, tmp_path, kind):
    sshd.authorized_keys.write_text(f"cert-authority {keygen(tmp_path / 'ca')}\n")
    keygen(key := tmp_path / "root_key", kind)
    certify(tmp_path / "ca", key, "-n", "root")
    assert whoami(sshd.config(IdentityFile=f"{tmp_path}/%r_key")) == "root"
    assert whoami(sshd.config(IdentityAgent=agent(key))) == "root"
    moved = (tmp_path / "root_key-cert.pub").rename(tmp_path / "moved")
    assert whoami(sshd.config(IdentityFile=key, CertificateFile=moved)) == "root"
    assert whoami(sshd.config(IdentityAgent=agent(key), CertificateFile=moved)) == "root"


@pytest.mark.parametrize("forward", [True, False])
def test_the_agent_is_forwarded_only_on_request_and_for_as_long_as_needed(sshd, agent, forward):
    config = sshd.config(IdentityAgent=agent(sshd.identity), ForwardAgent="yes")
    with Network(config, forward_agent=forward) as network:
        transport = network.connect("web")
        pipe = transport.spawn(["sh", "-c", "while read x; do ssh-add -L 2>&1; done"])
        for _ in range(3):
            assert output(transport.spawn(["true"])) == b""  # other processes come and go
            pipe.send(b"\n")
            assert pipe.receive().startswith(b"ssh-ed25519 ") == forward


def test_forwarding_with_no_agent_is_refused(sshd):
    assert "no SSH agent to forward" in refusal(sshd.config(), forward_agent=True).cause


def test_nothing_is_left_running_once_the_network_is_closed(sshd):
    before = set(threading.enumerate())
    assert whoami(sshd.config("Host web\n ProxyJump bastion")) == "root"
    assert wait_for(lambda: set(threading.enumerate()) <= before)
