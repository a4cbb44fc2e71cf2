#include "base/text.h"
#include "programs/broker/parsers.h"

int vet_require(const struct vetting *vetting, const char *word, struct error *err)
{
	if (list_has(&vetting->hosted_tools, word))
		return 0;
	return fail(err,
		    "the call asks the provider to act itself, or to use what the account holds "
		    "(%s), which is a way out of the sandbox; model.hosted_tools can grant it",
		    word);
}
