#include "programs/init/intercept.h"

#include <semaphore.h>
#include <sys/ioctl.h>

#include "programs/init/guest.h"

/* Linux 6.6 can run the thread on the caller's processor, which halves the wait. */
#define NOTIFY_SET_FLAGS SECCOMP_IOW(4, __u64)
#define NOTIFY_SYNC_WAKE_UP 1UL

static struct {
	sem_t is_listening;
	int listener;
	interceptor *handle;
} intercept;

bool intercept_is_current(const struct seccomp_notif *call)
{
	return ioctl(intercept.listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) == 0;
}

static void *serve(void *unused)
{
	while (sem_wait(&intercept.is_listening) < 0)
		continue;
	ioctl(intercept.listener, NOTIFY_SET_FLAGS, NOTIFY_SYNC_WAKE_UP);
	for (;;) {
		struct seccomp_notif call = { 0 };
		if (ioctl(intercept.listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0) {
			if (errno != ENOENT && errno != EINTR)
				_exit(EXIT_REFUSED);
			continue;
		}
		int code = intercept.handle(&call);
		struct seccomp_notif_resp answer = {
			.id = call.id,
			.error = code == PASS_ON ? 0 : -code,
			.flags = code == PASS_ON ? SECCOMP_USER_NOTIF_FLAG_CONTINUE : 0
		};
		ioctl(intercept.listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
	}
	return NULL;
}

/* The thread comes first, since its own calls must not wait for itself. */
int intercept_start(int (*load_filter)(void), interceptor *handle, struct error *err)
{
	intercept.handle = handle;
	sem_init(&intercept.is_listening, 0, 0);
	if (guest_start_thread(serve, NULL, err) < 0)
		return -1;
	intercept.listener = load_filter();
	if (intercept.listener < 0)
		return fail_errno(err, "cannot intercept system calls");
	return sem_post(&intercept.is_listening);
}
