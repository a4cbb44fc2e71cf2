/* Credentials for Vertex: a service account's key, or workload identity federation. */
#include "base/path.h"
#include "base/text.h"
#include "credentials/credentials.h"

#define EXCHANGE_URL "^https://sts(\\.[a-z0-9-]{1,40}\\.rep)?\\.googleapis\\.com/v1/token$"
#define IMPERSONATION_URL \
	"^https://iamcredentials\\.googleapis\\.com/v1/projects/-/serviceAccounts/" \
	"[A-Za-z0-9@._-]{1,254}:generateAccessToken$"
#define POOL_PREFIX "//iam.googleapis.com/projects/"
#define WORKLOAD_POOL \
	"^" POOL_PREFIX "[0-9]{1,20}/locations/[a-z0-9-]+/workloadIdentityPools/[!-~]+$"

enum {
	SHORTEST_HEADER_SECRET = 12 /* a header like `Metadata: True` is none */
};

static json_t *vertex_host(const char *region)
{
	if (text_equal(region, "global"))
		return json_text("aiplatform.googleapis.com");
	return strchr(region, '-') ? json_sprintf("%s-aiplatform.googleapis.com", region)
				   : json_sprintf("aiplatform.%s.rep.googleapis.com", region);
}

static json_t *service_account(struct search *search, json_t *file, const char *path)
{
	if (!*json_get_text(file, "client_email") || !*json_get_text(file, "private_key"))
		return no_credential(search,
				     "%s is malformed: it lacks client_email or private_key", path);
	return json_pack(
		"{sssOsOsO*s[O]ss}", "kind", "google", "account",
		json_object_get(file, "client_email"), "key", json_object_get(file, "private_key"),
		"key_id", json_object_get(file, "private_key_id"), "secrets",
		json_object_get(file, "private_key"), "project", json_get_text(file, "project_id"));
}

/* As {host, port, target}. No message repeats the URL, which can hold a secret. */
static json_t *split_url(struct search *search, const char *url)
{
	struct host host;
	uint16_t port = 443;
	const char *authority = text_starts(url, "https://") ? url + strlen("https://") : "";
	size_t len = strcspn(authority, "/?");
	if (!authority_parse((struct slice){ (const uint8_t *)authority, len }, &host, &port) ||
	    !matches_wholly(url, "^[!-~]+$"))
		return no_credential(search, "credential_source.url must start with https://HOST, "
					     "since no metadata service is ever asked");
	if (check_dialable(&host, search->err) < 0)
		return NULL;
	return json_pack("{sssiso}", "host", host.text, "port", port, "target",
			 json_sprintf("%s%s", authority[len] == '/' ? "" : "/", authority + len));
}

/* As GitHub Actions has it: the broker asks this URL for the token that it then exchanges. */
static int take_source_url(struct search *search, json_t *source, json_t *credential)
{
	json_t *request = split_url(search, json_get_text(source, "url")), *value;
	json_t *headers = json_object_get(source, "headers");
	const char *name;
	if (!request)
		return -1;
	json_put(credential, "source", request);
	json_object_set(request, "headers", headers);
	json_object_foreach(headers, name, value) {
		const char *text = json_get_text(headers, name), *space = strrchr(text, ' ');
		if (!text_only(name, ALPHANUMERIC "-_") || !matches_wholly(text, "^[ -~]+$"))
			return fail(search->err, "a header in credential_source is malformed");
		if (strlen(space ? space + 1 : text) >= SHORTEST_HEADER_SECRET)
			json_push(json_object_get(credential, "secrets"),
				  json_text(space ? space + 1 : text));
	}
	return 0;
}

static int take_source_file(struct search *search, const char *path, json_t *credential)
{
	const char *field = json_get_text(credential, "field");
	json_auto_t *object = *field ? read_credential_json(search, path) : NULL;
	const char *token = sound_secret(search,
					 !*field  ? read_credential_file(search, path)
					 : object ? json_get_text(object, field)
						  : NULL,
					 path);
	if (!token)
		return -1;
	search->replaced_file = path_real(search->arena, path);
	json_put(credential, "subject_token", json_text(token));
	json_push(json_object_get(credential, "secrets"), json_text(token));
	return 0;
}

static json_t *external_account(struct search *search, json_t *file, const char *path)
{
	json_t *source = json_object_get(file, "credential_source");
	const json_t *format = json_object_get(source, "format");
	const char *audience = json_get_text(file, "audience"),
		   *exchange = *json_get_text(file, "token_url")
				       ? json_get_text(file, "token_url")
				       : "https://sts.googleapis.com/v1/token",
		   *impersonation = json_get_text(file, "service_account_impersonation_url");
	bool is_file = *json_get_text(source, "file"), is_url = *json_get_text(source, "url"),
	     is_json = text_equal(json_get_text(format, "type"), "json");
	const char *field = is_json ? json_get_text(format, "subject_token_field_name") : "";
	if (!matches_wholly(audience, WORKLOAD_POOL))
		return no_credential(search,
				     "the audience in %s is no workload identity pool; a workforce "
				     "pool stands for a user, whose own credentials are refused",
				     path);
	if (!matches_wholly(exchange, EXCHANGE_URL) ||
	    (*impersonation && !matches_wholly(impersonation, IMPERSONATION_URL)))
		return no_credential(
			search, "%s would send its token to a host that is not Google's", path);
	if (is_file == is_url || json_object_get(source, "environment_id"))
		return no_credential(
			search,
			"the credential_source in %s must be a file or a URL; cordon runs "
			"no program for a token, and asks no metadata service",
			path);
	if (!*json_get_text(file, "subject_token_type") || (is_json && !*field))
		return no_credential(
			search,
			"%s is malformed: it lacks subject_token_type or subject_token_field_name",
			path);
	const char *number = audience + strlen(POOL_PREFIX);
	json_auto_t *credential =
		json_pack("{sssossssssss#sos[]}", "kind", "google", "account",
			  json_sprintf("%s %s", audience, impersonation), "audience", audience,
			  "subject_type", json_get_text(file, "subject_token_type"), "field", field,
			  "project", number, (int)strspn(number, DIGITS), "exchange",
			  split_url(search, exchange), "secrets");
	if (*impersonation)
		json_put(credential, "impersonation", split_url(search, impersonation));
	return (is_file ? take_source_file(search, json_get_text(source, "file"), credential)
			: take_source_url(search, source, credential)) < 0
		       ? NULL
		       : json_incref(credential);
}

static json_t *read_account(struct search *search)
{
	const char *folder = settings_place(search->arena, "CLOUDSDK_CONFIG", ".config/gcloud");
	const char *path = variable("GOOGLE_APPLICATION_CREDENTIALS");
	if (!path && (!folder || access(path = path_join(search->arena, folder,
							 "application_default_credentials.json"),
					F_OK) < 0))
		return no_credential(search,
				     "there is no credential; set GOOGLE_APPLICATION_CREDENTIALS "
				     "to a service account's key, or to a file for federation");
	json_auto_t *file = read_credential_json(search, path);
	if (!file)
		return NULL;
	if (text_equal(json_get_text(file, "type"), "service_account"))
		return service_account(search, file, path);
	if (text_equal(json_get_text(file, "type"), "external_account"))
		return external_account(search, file, path);
	return no_credential(search,
			     "%s is not a service account's key or an external_account; a user's "
			     "own credentials can do far more than call a model, and are refused",
			     path);
}

json_t *credential_for_vertex(struct search *search)
{
	json_auto_t *credential = read_account(search);
	const char *region = variable("CLOUD_ML_REGION");
	const char *project = first_variable((const char *[]){
		"ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", NULL });
	if (!credential)
		return NULL;
	project = project ? project
			  : arena_strdup(search->arena, json_get_text(credential, "project"));
	if (!region ||
	    !matches_wholly(region, "^(global|us|eu|[a-z]{1,20}-[a-z]{1,20}[0-9]{1,2})$"))
		return no_credential(search,
				     "CLOUD_ML_REGION must be a region, like us-east5 or global");
	if (!matches_wholly(project, "^([a-z][a-z0-9-]{4,28}[a-z0-9]|[0-9]{1,20})$"))
		return no_credential(
			search,
			"ANTHROPIC_VERTEX_PROJECT_ID must be a project's id, like my-project");
	json_put(credential, "renews", json_true());
	json_put(credential, "project", json_text(project));
	json_put(credential, "region", json_text(region));
	json_put(credential, "place", json_sprintf("projects/%s/locations/%s", project, region));
	json_put(credential, "host", vertex_host(region));
	return json_incref(credential);
}
