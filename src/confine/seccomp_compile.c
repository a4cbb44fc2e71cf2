/*
 * Runs at build time and prints the seccomp filters as C, so that a start only loads them.
 *
 * The workload's filter has two parts. libseccomp compiles the first, which checks the ABI and
 * refuses calls by their arguments. What passes meets the allowlist, a search over runs of call
 * numbers: libseccomp would spend a step on each call, and loading time grows with the length.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/cleanup.h"

/* Anything in neither list gets ENOSYS, which makes runtimes fall back to an older call. */
static const char allowed[] =
	/* Files. */
	"access chdir chmod chown chown32 close close_range copy_file_range creat dup dup2 dup3 "
	"faccessat faccessat2 fadvise64 fadvise64_64 fallocate fchdir fchmod fchmodat fchown "
	"fchown32 "
	"fchownat fcntl fcntl64 fdatasync flock fstat fstat64 fstatat64 fstatfs fstatfs64 fsync "
	"ftruncate ftruncate64 getcwd getdents getdents64 ioctl lchown lchown32 link linkat "
	"_llseek "
	"lseek lstat lstat64 mkdir mkdirat mknod mknodat newfstatat open openat pipe pipe2 pread64 "
	"preadv preadv2 pwrite64 pwritev pwritev2 read readahead readlink readlinkat readv rename "
	"renameat renameat2 rmdir sendfile sendfile64 splice stat stat64 statfs statfs64 statx "
	"symlink symlinkat sync sync_file_range syncfs tee truncate truncate64 umask unlink "
	"unlinkat "
	"utime utimensat utimensat_time64 utimes futimesat vmsplice write writev getxattr "
	"lgetxattr "
	"fgetxattr listxattr llistxattr flistxattr setxattr lsetxattr fsetxattr removexattr "
	"lremovexattr fremovexattr inotify_init inotify_init1 inotify_add_watch inotify_rm_watch "
	"io_setup io_destroy io_submit io_cancel io_getevents "
	/* Memory. */
	"brk madvise membarrier memfd_create mincore mlock mlock2 mlockall mmap mmap2 mprotect "
	"mremap msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect get_mempolicy "
	"cacheflush "
	/* Processes and threads. Tracing reaches only what is in the sandbox, and not PID 1. */
	"arch_prctl capget capset clone execve execveat exit exit_group fork vfork futex "
	"futex_time64 futex_waitv get_robust_list set_robust_list getcpu getegid getegid32 geteuid "
	"geteuid32 getgid getgid32 getgroups getgroups32 getpgid getpgrp getpid getppid "
	"getpriority "
	"getrandom getresgid getresgid32 getresuid getresuid32 getrlimit ugetrlimit getrusage "
	"getsid "
	"gettid getuid getuid32 ioprio_get ioprio_set personality pidfd_open prctl prlimit64 "
	"ptrace "
	"process_vm_readv process_vm_writev restart_syscall rseq sched_get_priority_max "
	"sched_get_priority_min sched_getaffinity sched_getattr sched_getparam sched_getscheduler "
	"sched_rr_get_interval sched_setaffinity sched_setattr sched_setparam sched_setscheduler "
	"sched_yield set_tid_address set_tls setfsgid setfsuid setgid setgroups setpgid "
	"setpriority "
	"setregid setresgid setresuid setreuid setrlimit setsid setuid sysinfo times uname unshare "
	"wait4 waitid waitpid "
	/* A workload may confine itself further. */
	"seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self "
	/* Signals, time and waiting. */
	"alarm kill pause pidfd_send_signal rt_sigaction rt_sigpending rt_sigprocmask "
	"rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo sigaltstack "
	"signalfd signalfd4 sigreturn tgkill tkill clock_getres clock_gettime clock_gettime64 "
	"clock_nanosleep clock_nanosleep_time64 getitimer gettimeofday nanosleep setitimer time "
	"timer_create timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create "
	"timerfd_gettime timerfd_settime epoll_create epoll_create1 epoll_ctl epoll_pwait "
	"epoll_pwait2 epoll_wait eventfd eventfd2 poll ppoll pselect6 select _newselect "
	/* Sockets and IPC, all within the sandbox's own namespaces. */
	"accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg "
	"recvmsg sendmmsg sendmsg sendto setsockopt shutdown socket socketpair mq_getsetattr "
	"mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd "
	"semctl "
	"semget semop semtimedop shmat shmctl shmdt shmget";

static const char forbidden[] =
	"mount umount2 pivot_root chroot move_mount open_tree fsopen fsconfig fsmount fspick "
	"mount_setattr setns bpf perf_event_open userfaultfd keyctl add_key request_key "
	"open_by_handle_at init_module finit_module delete_module kexec_load kexec_file_load "
	"reboot "
	"swapon swapoff acct syslog quotactl sethostname setdomainname settimeofday clock_settime "
	"adjtimex clock_adjtime iopl ioperm vhangup fanotify_init pidfd_getfd";

/* cordon-egress opens no file, starts no program and signals nobody. */
static const char allowed_for_egress[] =
	"accept4 brk clock_gettime clock_gettime64 close connect "
	"epoll_ctl epoll_pwait epoll_wait exit_group "
	"fcntl fcntl64 futex getpeername getpid getrandom "
	"getsockname getsockopt gettimeofday madvise mmap mmap2 "
	"mremap munmap pipe2 poll ppoll read recvfrom recvmsg "
	"restart_syscall rt_sigprocmask rt_sigreturn sendmsg sendto "
	"setsockopt shutdown sigaltstack splice write";

/* What reads and writes archives has only files, below the root that it was given. */
static const char allowed_for_unpacker[] = "brk clock_gettime clock_gettime64 close exit_group "
					   "fchmod fchmodat fchown fchownat fcntl fcntl64 "
					   "fstat fstat64 fstatat64 ftruncate ftruncate64 futex "
					   "getdents64 getrandom linkat _llseek lseek "
					   "madvise mkdirat mremap munmap newfstatat openat "
					   "openat2 poll ppoll pread64 pwrite64 read readlinkat "
					   "restart_syscall rt_sigprocmask rt_sigreturn "
					   "sigaltstack statx symlinkat unlinkat utimensat "
					   "utimensat_time64 write";

/* cordon-parser has memory and its channel. */
static const char allowed_for_parser[] =
	"brk close exit_group getrandom madvise mremap munmap poll "
	"ppoll recvmsg restart_syscall sendmsg";

/* cordon-attest has memory, its question and its answer. OpenSSL needs futex and getpid. */
static const char allowed_for_attest[] =
	"brk exit_group futex getpid getrandom madvise mremap munmap read restart_syscall "
	"sigaltstack write";

static void check(int status, const char *what)
{
	if (status < 0) {
		fprintf(stderr, "seccomp_compile: %s: %s\n", what, strerror(-status));
		exit(1);
	}
}

static void add_rule(scmp_filter_ctx filter, uint32_t action, const char *name, unsigned count,
		     const struct scmp_arg_cmp *tests)
{
	int number = seccomp_syscall_resolve_name(name);
	check(number == __NR_SCMP_ERROR ? -EINVAL : 0, name);
	check(seccomp_rule_add_array(filter, action, number, count, tests), name);
}

static void add_all(scmp_filter_ctx filter, uint32_t action, const char *names)
{
	auto_free char *copy = strdup(names);
	for (char *rest = copy; rest;)
		add_rule(filter, action, strsep(&rest, " "), 0, NULL);
}

#define REFUSE(filter, code, name, ...) \
	add_rule(filter, SCMP_ACT_ERRNO(code), name, \
		 ARRAY_LEN(((struct scmp_arg_cmp[]){ __VA_ARGS__ })), \
		 (struct scmp_arg_cmp[]){ __VA_ARGS__ })
#define ALLOW(filter, name, ...) \
	add_rule(filter, SCMP_ACT_ALLOW, name, \
		 ARRAY_LEN(((struct scmp_arg_cmp[]){ __VA_ARGS__ })), \
		 (struct scmp_arg_cmp[]){ __VA_ARGS__ })
#define HAS_BITS(arg, bits) SCMP_CMP(arg, SCMP_CMP_MASKED_EQ, bits, bits)
/* The kernel ignores the high half of an int, so the filter must too. */
#define INT_IS(arg, value) SCMP_CMP(arg, SCMP_CMP_MASKED_EQ, 0xffffffff, value)

/* nosuid does not stop these bits from being stored, and on the host they would count. */
static void refuse_setuid_modes(scmp_filter_ctx filter)
{
	static const struct {
		const char *name;
		unsigned mode;
		bool after_flags;
	} calls[] = { { "chmod", 1, false }, { "fchmod", 1, false }, { "fchmodat", 2, false },
		      { "creat", 1, false }, { "mknod", 1, false },  { "mknodat", 2, false },
		      { "open", 2, true },   { "openat", 3, true } };
	static const unsigned bits[] = { S_ISUID, S_ISGID };
	array_each(call, calls) {
		array_each(bit, bits) {
			struct scmp_arg_cmp mode = HAS_BITS(call->mode, *bit);
			if (!call->after_flags) {
				REFUSE(filter, EPERM, call->name, mode);
				continue;
			}
			REFUSE(filter, EPERM, call->name, HAS_BITS(call->mode - 1, O_CREAT), mode);
			REFUSE(filter, EPERM, call->name,
			       HAS_BITS(call->mode - 1, O_TMPFILE & ~O_DIRECTORY), mode);
		}
	}
}

static void refuse_rare_sockets(scmp_filter_ctx filter, const char *name)
{
	REFUSE(filter, EAFNOSUPPORT, name, SCMP_A0(SCMP_CMP_GT, AF_NETLINK));
	for (unsigned family = 0; family <= AF_NETLINK; family++) {
		struct scmp_arg_cmp is_family = SCMP_A0(SCMP_CMP_EQ, family);
		if (family == AF_INET || family == AF_INET6) {
			REFUSE(filter, EPROTONOSUPPORT, name, is_family,
			       SCMP_A2(SCMP_CMP_GT, IPPROTO_ICMPV6));
			/* With protocol 0, the types after SOCK_RAW choose SCTP and DCCP. */
			REFUSE(filter, EPROTONOSUPPORT, name, is_family, HAS_BITS(1, 4));
		} else if (family == AF_NETLINK) {
			REFUSE(filter, EPROTONOSUPPORT, name, is_family,
			       SCMP_A2(SCMP_CMP_GT, NETLINK_SOCK_DIAG));
		} else if (family != AF_UNIX) {
			REFUSE(filter, EAFNOSUPPORT, name, is_family);
		}
	}
}

static void add_exceptions(scmp_filter_ctx filter, uint32_t arch)
{
	static const unsigned namespaces[] = { CLONE_NEWUSER,  CLONE_NEWNS,  CLONE_NEWPID,
					       CLONE_NEWNET,   CLONE_NEWIPC, CLONE_NEWUTS,
					       CLONE_NEWCGROUP };
	array_each(flag, namespaces) {
		REFUSE(filter, EPERM, "clone", HAS_BITS(arch == SCMP_ARCH_S390X ? 1 : 0, *flag));
		REFUSE(filter, EPERM, "unshare", HAS_BITS(0, *flag));
	}
	REFUSE(filter, EPERM, "ioctl", INT_IS(1, TIOCSTI));
	REFUSE(filter, EPERM, "ioctl", INT_IS(1, TIOCLINUX));
	REFUSE(filter, EPERM, "ioctl", INT_IS(1, TIOCSETD));
	/* Any other core limit would hand a crash to a helper on the host, so a change has no
	 * effect. */
	REFUSE(filter, 0, "setrlimit", INT_IS(0, RLIMIT_CORE));
	REFUSE(filter, 0, "prlimit64", INT_IS(1, RLIMIT_CORE), SCMP_A2(SCMP_CMP_NE, 0));
	refuse_rare_sockets(filter, "socket");
	REFUSE(filter, EOPNOTSUPP, "socketpair", SCMP_A0(SCMP_CMP_NE, AF_UNIX));
}

static scmp_filter_ctx new_filter(uint32_t otherwise, uint32_t arch)
{
	scmp_filter_ctx filter = seccomp_init(otherwise);
	check(filter ? 0 : -ENOMEM, "init");
	check(seccomp_arch_remove(filter, SCMP_ARCH_NATIVE), "architecture");
	check(seccomp_arch_add(filter, arch), "architecture");
	check(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS)),
	      "other ABIs");
	return filter;
}

static void print_program(scmp_filter_ctx filter, bool falls_through)
{
	static struct sock_filter program[BPF_MAXINSNS];
	auto_close int fd = memfd_create("filter", 0);
	check(seccomp_export_bpf(filter, fd), "export");
	seccomp_release(filter);
	ssize_t size = pread(fd, program, sizeof program, 0);
	check(size > 0 ? 0 : -EIO, "export");
	uint32_t count = (uint32_t)((size_t)size / sizeof *program);
	for (uint32_t i = 0; i < count; i++) {
		struct sock_filter step = program[i];
		if (falls_through && step.code == (BPF_RET | BPF_K) && step.k == SCMP_ACT_ALLOW)
			step = (struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, count - i - 1);
		printf("\t{ %#x, %u, %u, %#x },\n", step.code, step.jt, step.jf, step.k);
	}
}

enum {
	CALL_NUMBERS = 1024
};

/* Calls from `first` up to the next run's first share one action. */
struct run {
	uint32_t first, action;
};

static void mark_all(uint32_t actions[CALL_NUMBERS], uint32_t arch, uint32_t action,
		     const char *names)
{
	auto_free char *copy = strdup(names);
	for (char *rest = copy; rest;) {
		const char *name = strsep(&rest, " ");
		int number = seccomp_syscall_resolve_name_arch(arch, name);
		check(number == __NR_SCMP_ERROR || number >= CALL_NUMBERS - 1 ? -EINVAL : 0, name);
		/* A negative number is a call that this architecture lacks. */
		if (number >= 0)
			actions[number] = action;
	}
}

/* A search over `count` runs takes 2 * count - 1 steps. */
static void print_search(const struct run *runs, uint32_t count)
{
	uint32_t half = count / 2;
	if (count == 1) {
		printf("\tBPF_STMT(BPF_RET | BPF_K, %#x),\n", runs->action);
		return;
	}
	check(2 * half - 1 > UINT8_MAX ? -E2BIG : 0, "a jump");
	printf("\tBPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, %u, %u, 0),\n", runs[half].first,
	       2 * half - 1);
	print_search(runs, half);
	print_search(runs + half, count - half);
}

static void print_allowlist(bool is_root, uint32_t arch)
{
	static uint32_t actions[CALL_NUMBERS];
	static struct run runs[CALL_NUMBERS];
	uint32_t count = 0;
	array_each(action, actions)
		*action = SCMP_ACT_ERRNO(ENOSYS);
	mark_all(actions, arch, SCMP_ACT_ALLOW, allowed);
	mark_all(actions, arch, SCMP_ACT_ERRNO(EPERM), forbidden);
	/* sshd and others drop into an empty folder. It leads nowhere but within the root. */
	if (is_root)
		mark_all(actions, arch, SCMP_ACT_ALLOW, "chroot");
	for (uint32_t number = 0; number < CALL_NUMBERS; number++)
		if (count == 0 || runs[count - 1].action != actions[number])
			runs[count++] = (struct run){ number, actions[number] };
	puts("\tBPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),");
	print_search(runs, count);
}

static scmp_filter_ctx new_egress_filter(uint32_t arch)
{
	static const unsigned families[] = { AF_INET, AF_INET6 },
			      kinds[] = { SOCK_STREAM, SOCK_DGRAM };
	scmp_filter_ctx filter = new_filter(SCMP_ACT_ERRNO(EPERM), arch);
	add_all(filter, SCMP_ACT_ALLOW, allowed_for_egress);
	ALLOW(filter, "ioctl", SCMP_A1(SCMP_CMP_EQ, SIOCOUTQ));
	array_each(family, families)
		array_each(kind, kinds)
			ALLOW(filter, "socket", SCMP_A0(SCMP_CMP_EQ, *family),
			      SCMP_A1(SCMP_CMP_MASKED_EQ, 0xf, *kind), SCMP_A2(SCMP_CMP_EQ, 0));
	return filter;
}

/* Allows those calls, and memory that is not executable, so that no library can be loaded. */
static scmp_filter_ctx new_data_filter(uint32_t arch, const char *calls)
{
	static const char *const mappers[] = { "mmap", "mmap2", "mprotect" };
	scmp_filter_ctx filter = new_filter(SCMP_ACT_ERRNO(EPERM), arch);
	add_all(filter, SCMP_ACT_ALLOW, calls);
	array_each(name, mappers)
		ALLOW(filter, *name, SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0));
	return filter;
}

/* What libcurl, OpenSSL and libevent's buffers need beyond that. */
static scmp_filter_ctx new_broker_filter(uint32_t arch)
{
	static const unsigned families[] = { AF_INET, AF_INET6 };
	scmp_filter_ctx filter = new_egress_filter(arch);
	add_all(filter, SCMP_ACT_ALLOW, "readv writev rt_sigaction time");
	ALLOW(filter, "ioctl", SCMP_A1(SCMP_CMP_EQ, FIONREAD));
	array_each(family, families)
		ALLOW(filter, "socket", SCMP_A0(SCMP_CMP_EQ, *family),
		      SCMP_A1(SCMP_CMP_MASKED_EQ, 0xf, SOCK_STREAM),
		      SCMP_A2(SCMP_CMP_EQ, IPPROTO_TCP));
	return filter;
}

static scmp_filter_ctx new_unpacker_filter(uint32_t arch)
{
	scmp_filter_ctx filter = new_data_filter(arch, allowed_for_unpacker);
	add_all(filter, SCMP_ACT_ALLOW, "chdir fchdir fsetxattr getcwd");
	return filter;
}

/* The sync has files and its two channels. It masks the modes, as its jail's filter does too. */
static scmp_filter_ctx new_sync_filter(uint32_t arch)
{
	scmp_filter_ctx filter = new_data_filter(arch, allowed_for_unpacker);
	add_all(filter, SCMP_ACT_ALLOW,
		"chmod geteuid geteuid32 recvmsg renameat renameat2 sendmsg shutdown");
	return filter;
}

static scmp_filter_ctx new_bridge_filter(uint32_t arch)
{
	scmp_filter_ctx filter = new_egress_filter(arch);
	add_all(filter, SCMP_ACT_ALLOW, "fstat fstat64 fstatat64 newfstatat statx");
	return filter;
}

/* buildah mounts, and writes layers with all their modes. It runs no code of the build's. */
static scmp_filter_ctx new_builder_filter(uint32_t arch)
{
	scmp_filter_ctx filter = new_filter(SCMP_ACT_ALLOW, arch);
	add_all(filter, SCMP_ACT_ERRNO(ENOSYS), "io_uring_setup");
	add_all(filter, SCMP_ACT_ERRNO(EPERM),
		"bpf perf_event_open userfaultfd keyctl add_key request_key open_by_handle_at");
	return filter;
}

/*
 * A runtime makes namespaces and mounts, and loads tighter filters of its own. It acts for the
 * workload on the host's files, so it too may set no setuid mode. openat2 keeps its mode from any
 * filter, but gVisor's file server finds folders with it. The workload's own filter refuses it.
 */
static scmp_filter_ctx new_runtime_filter(uint32_t arch)
{
	enum {
		FCHMODAT2 = 452
	};
	scmp_filter_ctx filter = new_builder_filter(arch);
	refuse_setuid_modes(filter);
	check(seccomp_rule_add_exact(filter, SCMP_ACT_ERRNO(ENOSYS), FCHMODAT2, 0), "fchmodat2");
	add_all(filter, SCMP_ACT_ERRNO(EPERM), "setxattr lsetxattr fsetxattr");
	return filter;
}

static void begin_filter(const char *name)
{
	printf("\nstatic struct sock_filter %s_steps[] = {\n", name);
}

static void end_filter(const char *name)
{
	printf("};\nconst struct sock_fprog %s_filter = { ARRAY_LEN(%s_steps), %s_steps };\n", name,
	       name, name);
}

/*
 * gVisor 20240729 answers EBADF when a link or a socket of the host is asked for its SELinux
 * label, as `ls -l` does. A filter cannot read the name, but libselinux asks with this size.
 */
static void refuse_security_labels(scmp_filter_ctx filter)
{
	enum {
		LABEL_SIZE = 255
	};
	REFUSE(filter, EOPNOTSUPP, "lgetxattr", SCMP_A3(SCMP_CMP_EQ, LABEL_SIZE));
	REFUSE(filter, EOPNOTSUPP, "getxattr", SCMP_A3(SCMP_CMP_EQ, LABEL_SIZE));
}

/*
 * Zig's library, which draws opencode's screen, tries pwritev first and goes on only after ESPIPE.
 * A terminal of gVisor 20240729 answers EINVAL. A filter cannot tell it from a file.
 */
static void refuse_positioned_output(scmp_filter_ctx filter)
{
	REFUSE(filter, ESPIPE, "pwritev", SCMP_A0(SCMP_CMP_EQ, STDOUT_FILENO));
	REFUSE(filter, ESPIPE, "pwritev", SCMP_A0(SCMP_CMP_EQ, STDERR_FILENO));
}

enum workload {
	ON_GVISOR = 1,
	WITH_OWN_ROOT = 2
};

static void print_workload_filter(const char *name, unsigned kind, uint32_t arch)
{
	scmp_filter_ctx exceptions = new_filter(SCMP_ACT_ALLOW, arch);
	add_exceptions(exceptions, arch);
	/* A writable root comes with no folder of the host's, and packages need these modes. */
	if (!(kind & WITH_OWN_ROOT))
		refuse_setuid_modes(exceptions);
	if (kind & ON_GVISOR) {
		refuse_security_labels(exceptions);
		refuse_positioned_output(exceptions);
	}
	begin_filter(name);
	print_program(exceptions, true);
	print_allowlist(kind & WITH_OWN_ROOT, arch);
	end_filter(name);
}

static void print_filter(const char *name, scmp_filter_ctx filter)
{
	begin_filter(name);
	print_program(filter, false);
	end_filter(name);
}

int main(int argc, char **argv)
{
	uint32_t arch = argc == 2 ? seccomp_arch_resolve_name(argv[1]) : 0;
	check(arch ? 0 : -EINVAL, "the one argument names an architecture");
	puts("#include \"confine/restrict.h\"");
#include <unistd.h>
	print_workload_filter("workload", 0, arch);
	print_workload_filter("gvisor", ON_GVISOR, arch);
	print_workload_filter("root", WITH_OWN_ROOT, arch);
	print_workload_filter("gvisor_root", ON_GVISOR | WITH_OWN_ROOT, arch);
	print_filter("builder", new_builder_filter(arch));
	print_filter("egress", new_egress_filter(arch));
	print_filter("bridge", new_bridge_filter(arch));
	print_filter("broker", new_broker_filter(arch));
	print_filter("sync", new_sync_filter(arch));
	print_filter("runtime", new_runtime_filter(arch));
	print_filter("unpacker", new_unpacker_filter(arch));
	print_filter("parser", new_data_filter(arch, allowed_for_parser));
	print_filter("attest", new_data_filter(arch, allowed_for_attest));
	return fflush(stdout) != 0;
}
