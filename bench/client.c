/* The network benchmarks' client. It talks only to loopback, and prints the seconds it took. */
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum {
	MOST_THREADS = 64,
	MOST_HELD = 4096,
	LONGEST_RUN_SECONDS = 60
};

static long proxy_port, server_port, count;

static void send_text(int fd, const char *text)
{
	if (send(fd, text, strlen(text), MSG_NOSIGNAL) != (ssize_t)strlen(text))
		err(1, "cannot send");
}

static size_t receive(int fd, char *bytes, size_t size)
{
	ssize_t got = recv(fd, bytes, size, 0);
	if (got < 0)
		err(1, "cannot receive");
	if (got == 0)
		errx(1, "the connection ended early");
	return (size_t)got;
}

/* Reads a reply, which must be a 200, to the end of its body. */
static void read_reply(int fd)
{
	static _Thread_local char bytes[256 << 10];
	const char *end = NULL, *field = "Content-Length:";
	size_t got = 0;
	while (!end) {
		got += receive(fd, bytes + got, sizeof bytes - 1 - got);
		bytes[got] = '\0';
		end = strstr(bytes, "\r\n\r\n");
	}
	if (strncmp(bytes + strlen("HTTP/1.1"), " 200", 4) != 0)
		errx(1, "the reply is %s", bytes);
	const char *length = strstr(bytes, field);
	long long left = length ? strtoll(length + strlen(field), NULL, 10) : 0;
	for (left -= bytes + got - (end + 4); left > 0;)
		left -= (long long)receive(fd, bytes, sizeof bytes);
}

static int dial(void)
{
	struct sockaddr_in to = { .sin_family = AF_INET,
				  .sin_port =
					  htons((uint16_t)(proxy_port ? proxy_port : server_port)),
				  .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) < 0 ||
	    connect(fd, (struct sockaddr *)&to, sizeof to) < 0)
		err(1, "cannot connect");
	if (proxy_port) {
		char request[128];
		snprintf(request, sizeof request,
			 "CONNECT 127.0.0.1:%ld HTTP/1.1\r\nHost: 127.0.0.1:%ld\r\n\r\n",
			 server_port, server_port);
		send_text(fd, request);
		read_reply(fd);
	}
	return fd;
}

static void get(int fd, const char *path, const char *connection)
{
	char request[256];
	snprintf(request, sizeof request,
		 "GET %s HTTP/1.1\r\nHost: 127.0.0.1:%ld\r\nConnection: %s\r\n\r\n", path,
		 server_port, connection);
	send_text(fd, request);
	read_reply(fd);
}

static void *fetch(void *path)
{
	for (long done = 0; done < count; done++) {
		int fd = dial();
		get(fd, path, "close");
		/* The server closes first, so that TIME_WAIT does not use up the client's ports. */
		if (recv(fd, &(char){ 0 }, 1, 0) != 0)
			errx(1, "the connection did not end after the reply");
		close(fd);
	}
	return NULL;
}

static void fetch_in_threads(char *path, long threads)
{
	pthread_t started[MOST_THREADS];
	for (long i = 0; i < threads; i++)
		if (pthread_create(&started[i], NULL, fetch, path) != 0)
			errx(1, "cannot start a thread");
	for (long i = 0; i < threads; i++)
		pthread_join(started[i], NULL);
}

/* Waits for a file named "measured", and then shows that every connection was still open. */
static void hold(const char *path)
{
	static int held[MOST_HELD];
	struct rlimit files;
	if (getrlimit(RLIMIT_NOFILE, &files) < 0 ||
	    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max }) < 0)
		err(1, "cannot raise the limit on open files");
	for (long i = 0; i < count; i++) {
		held[i] = dial();
		get(held[i], path, "keep-alive");
	}
	if (puts("ready") < 0 || fflush(stdout) != 0)
		err(1, "cannot write");
	while (unlink("measured") < 0)
		usleep(10000);
	for (long i = 0; i < count; i++)
		get(held[i], path, "close");
}

static long number(const char *word, long most)
{
	char *end;
	long value = strtol(word, &end, 10);
	if (end == word || *end || value < 0 || value > most)
		errx(2, "'%s' is not a number from 0 to %ld", word, most);
	return value;
}

static double seconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
	if (argc != 6)
		errx(2, "usage: client PROXY_PORT|0 SERVER_PORT PATH CONNECTIONS THREADS|hold");
	proxy_port = number(argv[1], UINT16_MAX);
	server_port = number(argv[2], UINT16_MAX);
	count = number(argv[4], MOST_HELD);
	alarm(LONGEST_RUN_SECONDS);
	double start = seconds();
	if (strcmp(argv[5], "hold") == 0)
		hold(argv[3]);
	else
		fetch_in_threads(argv[3], number(argv[5], MOST_THREADS));
	printf("%f\n", seconds() - start);
	return 0;
}
