# Rscript maxLik.R DATA.csv OUTCOME_FORMULA SELECTION_FORMULA OUT.csv
# Heckman's model by Newton-Raphson with analytic derivatives, from the two-step
# estimates alone. It stands in for the package sampleSelection, and is not that package.
suppressMessages(library(maxLik))
arguments <- commandArgs(trailingOnly = TRUE)
table <- read.csv(arguments[1])
outcome <- as.formula(arguments[2])
selection <- as.formula(arguments[3])
response <- all.vars(outcome)[1]

log_normal <- function(x) {
  value <- pnorm(x, log.p = TRUE)
  slope <- exp(dnorm(x, log = TRUE) - value)
  list(value = sum(value), slope = slope, bend = slope * (x + slope))
}

heckman <- function() {
  seen <- !is.na(table[[response]])
  y <- table[[response]][seen]
  x <- model.matrix(outcome[-2], table)[seen, ]
  w <- model.matrix(selection[-2], table)
  w1 <- w[seen, ]
  w0 <- w[!seen, ]
  xx <- crossprod(x)
  g <- seq_len(ncol(w))
  b <- ncol(w) + seq_len(ncol(x))
  s <- max(b) + 1
  r <- s + 1

  loglik <- function(theta) {
    sigma <- theta[[s]]
    rho <- theta[[r]]
    if (sigma <= 0 || abs(rho) >= 1) return(NA)
    root <- sqrt(1 - rho^2)
    a <- drop(w1 %*% theta[g])
    e <- drop(y - x %*% theta[b]) / sigma
    kept <- log_normal((a + rho * e) / root)
    lost <- log_normal(-drop(w0 %*% theta[g]))
    m <- kept$slope
    pull <- rho / (sigma * root)
    inner <- cbind(w1 / root, -pull * x, -pull * e, (e + rho * a) / root^3)

    gradient <- drop(crossprod(inner, m))
    gradient[g] <- gradient[g] - crossprod(w0, lost$slope)
    gradient[b] <- gradient[b] + crossprod(x, e) / sigma
    gradient[s] <- gradient[s] + sum(e^2 - 1) / sigma

    h <- matrix(0, r, r)
    h[g, r] <- crossprod(w1, m) * rho / root^3
    h[b, s] <- crossprod(x, m * rho / root - 2 * e) / sigma^2
    h[b, r] <- -crossprod(x, m) / (sigma * root^3)
    h[s, r] <- -sum(m * e) / (sigma * root^3)
    h <- h + t(h)
    h[g, g] <- -crossprod(w0 * sqrt(lost$bend))
    h[b, b] <- -xx / sigma^2
    h[s, s] <- sum(2 * m * e * rho / root + 1 - 3 * e^2) / sigma^2
    h[r, r] <- sum(m * (a / root^3 + 3 * rho * (e + rho * a) / root^5))
    structure(
      kept$value + lost$value - sum(e^2) / 2 - length(y) * log(sigma),
      gradient = gradient, hessian = h - crossprod(inner * sqrt(kept$bend))
    )
  }

  gamma <- glm.fit(w, seen, family = binomial("probit"))$coefficients
  mills <- log_normal(drop(w1 %*% gamma))
  second <- lm.fit(cbind(x, mills$slope), y)
  shared <- second$coefficients[[ncol(x) + 1]]
  sigma <- sqrt(mean(second$residuals^2) + shared^2 * mean(mills$bend))
  rho <- max(-0.99, min(0.99, shared / sigma))
  start <- c(gamma, head(second$coefficients, -1), sigma, rho)
  fit <- maxLik(loglik, start = unname(start))
  stopifnot(returnCode(fit) %in% c(1, 2, 8))
  gap <- deparse(selection[[2]])
  term <- c(
    paste0(gap, "~", colnames(w)), paste0(response, "~", colnames(x)),
    sprintf("sigma(%s)", response), sprintf("corr(%s,%s)", response, gap)
  )
  data.frame(
    term = sub("(Intercept)", "Intercept", term, fixed = TRUE),
    estimate = coef(fit), std_error = stdEr(fit)
  )
}

result <- heckman()
result$seconds <- median(replicate(3, system.time(heckman())[["elapsed"]]))
write.csv(result, arguments[4], row.names = FALSE)
