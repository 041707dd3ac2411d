// Takes over from one of Grafana's comboboxes when text is typed into it and ended with Enter or by leaving the box.
//
// Left alone, a combobox takes whatever row is highlighted, in a list that lags behind the typing, and it drops the
// text when the user clicks elsewhere. A choice that is made with the arrow keys or the mouse is still its own.
import React, { type FocusEvent, Fragment, type KeyboardEvent, type ReactNode } from 'react';
import { useLayoutEffect, useRef, useState } from 'react';

const LIST_KEYS = ['ArrowDown', 'ArrowUp', 'PageDown', 'PageUp'];

interface Props {
  autoFocus?: boolean;
  onTyped: (text: string) => void;
  children: ReactNode;
}

export function TypedEntry({ autoFocus = false, onTyped, children }: Props) {
  const box = useRef<HTMLDivElement>(null);
  const entry = useRef({ text: '', pointsAtOption: false });
  // A combobox can't be closed or emptied from outside, so a new one takes its place.
  const [renewal, setRenewal] = useState({ count: 0, keepsFocus: autoFocus });
  useLayoutEffect(() => {
    if (renewal.keepsFocus) {
      box.current?.querySelector('input')?.focus();
    }
  }, [renewal]);

  const finish = (keepsFocus: boolean) => {
    const { text } = entry.current;
    entry.current = { text: '', pointsAtOption: false };
    setRenewal(({ count }) => ({ count: count + 1, keepsFocus }));
    if (text.trim() !== '') {
      onTyped(text);
    }
  };

  const onKeyDown = (event: KeyboardEvent) => {
    const { key, nativeEvent } = event;
    if (nativeEvent.isComposing || !(event.target instanceof HTMLInputElement)) {
      return;
    }
    if (key === 'Enter') {
      // The alert rule editor is one form, which Enter would submit.
      event.preventDefault();
    }
    if (LIST_KEYS.includes(key)) {
      entry.current.pointsAtOption = true;
    } else if (key === 'Escape' || (entry.current.pointsAtOption && (key === 'Enter' || key === 'Tab'))) {
      entry.current.text = '';
    } else if (key === 'Enter' && entry.current.text !== '') {
      event.stopPropagation();
      finish(true);
    }
  };

  const onBlur = (event: FocusEvent) => {
    const { text, pointsAtOption } = entry.current;
    const isOpen = event.target.getAttribute('aria-expanded') === 'true';
    if (text !== '' || (isOpen && !pointsAtOption)) {
      event.stopPropagation();
      finish(event.currentTarget.contains(event.relatedTarget));
    }
    entry.current.pointsAtOption = false;
  };

  return (
    <div
      ref={box}
      style={{ minWidth: 0, maxWidth: '100%' }}
      onInput={({ target }) => {
        if (target instanceof HTMLInputElement && target.role === 'combobox') {
          entry.current = { text: target.value, pointsAtOption: false };
        }
      }}
      // The list lies in a portal, whose events React also sends this way.
      onMouseDownCapture={({ target }) => {
        if (target !== box.current?.querySelector('input')) {
          entry.current = { text: '', pointsAtOption: true };
        }
      }}
      onKeyDownCapture={onKeyDown}
      onBlurCapture={onBlur}
    >
      <Fragment key={renewal.count}>{children}</Fragment>
    </div>
  );
}
