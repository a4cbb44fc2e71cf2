#include "confine/helper.h"

#include <signal.h>
#include <sys/prctl.h>

#include "confine/identity.h"

int confine_helper(const struct sock_fprog *filter, struct error *err)
{
	int landlock = landlock_version();
	pid_t supervisor = getppid();
	if (identity_leave_root(err) < 0)
		return -1;
	if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
	    getppid() != supervisor || chdir("/") < 0)
		return fail_errno(err, "cannot tie itself to the supervisor");
	if (landlock &&
	    landlock_confine(landlock, &(struct landlock_grants){ .program = -1 }, err) < 0)
		return -1;
	return load_seccomp(filter, err);
}
